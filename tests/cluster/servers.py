"""The ways to the sshd that scripts/with-sshd has started, and to others like it."""

import os
import shlex
from pathlib import Path

SSH = f"ssh -F {shlex.quote(os.environ['TEST_SSH_CONFIG'])}"


def own_server(*options, before=""):
    """An ssh command that gets an sshd of its own for each login, and counts the logins in a file."""
    keys = Path(os.environ["TEST_SSH_CONFIG"]).parent
    settings = f"AuthorizedKeysFile={keys}/user.pub", "StrictModes=no", f"SetEnv=HOME={keys}", *options
    server = f"/usr/sbin/sshd -i -f /dev/null -h {keys}/host " + " ".join(f"-o {setting}" for setting in settings)
    Path("server").write_text(f"echo >>logins\nexec {before} {server}\n")
    return f"{SSH} -o 'ProxyCommand=sh server'"
