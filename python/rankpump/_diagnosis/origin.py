"""Says where an exception was raised and of what type it is. That counts for more than its words."""

import re
from typing import Literal, NamedTuple

Origin = Literal["user's code", "local library", "service client", "call to peers", "waiting call", "unknown library"]
"""A "waiting call", such as `wait` or `backward`, is one in which an earlier collective's error may come to light."""
ErrorType = Literal["mistake", "bad value", "other"]
"""A "mistake" is an exception that no peer can cause, whatever its words are, such as a `NameError`."""

INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\]|/lib(?:64)?/python\d[\d.t]*/|\\Lib\\|^<frozen ")
COLLECTIVE = (
    r"all_?(?:reduce|gather|sum|max|min)\w{0,20}|all_?to_?all\w{0,20}|reduce_scatter\w{0,20}|broadcast(?:_object_list)?"
    r"|(?:monitored_|wait_at_)?barrier|bcast|init_process_group|sync_global_devices|process_allgather|rendezvous"
)

_FRAME = re.compile(r'[ |>]*File "(.{1,4096}?)", line (\d{1,9}),? in (.*)|│ (\S{1,4096}):(\d{1,9}) in (\S+)')
_CALL_TO_PEERS = re.compile(rf"(?:\b|_)(?<!np\.)(?:{COLLECTIVE}|\w{{0,20}}(?:collective|peer)\w{{0,20}})\(", re.I)
_WAITING_CALL = re.compile(
    r"(?:\b|_)(?:i?send|i?recv|sendrecv|sendall|receive|exchange|wait|sync|synchronize|collect|run_backward"
    r"|error_handler)(?:_\w{1,20})?\(",
    re.I,
)
_PACKAGES_FOLDER = re.compile(r".*(?:(?:site|dist)-packages|/lib(?:64)?/python\d[\d.t]*|\\Lib)[/\\]|<frozen ")
_PEERS_MODULE = re.compile(
    r"(?<![a-z])(?:distributed|dist|c10d|[a-z]*ccl|gloo|mpi\w*|horovod|g?rpc|[a-z]*comms?|communicat\w+|collectives?"
    r"|rendezvous|transport|zmq|uc[xc]\w*|[a-z]*shmem|peers?|p2p|multihost|cluster|ring)(?![a-z])"
)
_SERVICE_CLIENTS = frozenset(
    """aiohttp boto3 botocore fsspec ftplib gcsfs http httpcore httpx huggingface_hub kafka mlflow openai pika psycopg
    psycopg2 pymongo redis requests s3fs smtplib sqlalchemy ssl urllib urllib3 wandb""".split()  # noqa: SIM905
)
# Where these talk to peers, they do so in a module or a function whose name says it.
_FRAMEWORKS = frozenset(("accelerate", "deepspeed", "lightning", "megatron", "pytorch_lightning", "torch"))
_LOCAL_LIBRARIES = _FRAMEWORKS | frozenset(
    """PIL cv2 datasets diffusers einops flax h5py hydra keras matplotlib numpy omegaconf optax pandas peft pyarrow
    pydantic safetensors scipy sklearn timm tokenizers torchaudio torchvision transformers triton yaml""".split()  # noqa: SIM905
)
# The standard library's other modules are local.
_WAITING_MODULES = frozenset(("asyncio", "concurrent", "multiprocessing", "queue", "selectors", "socket", "threading"))

_MISTAKE = re.compile(
    r"(?:Type|Key|Attribute|Name|UnboundLocal|Import|ModuleNotFound|Syntax|Indentation|Index|ZeroDivision|Overflow"
    r"|FloatingPoint|FileNotFound|FileExists|IsADirectory|NotADirectory|Recursion|NotImplemented|Unicode\w+)Error\b"
)
_BAD_VALUE = re.compile(r"(?:Value|Assertion|Permission)Error\b|StopIteration\b")
_PACKAGE_OF_TYPE = re.compile(r"(?!__main__)(\w{1,80})\.[\w.]{1,200}(?::|$)")


class Raised(NamedTuple):
    """One exception of a chain, or the message of a native error."""

    frames: list[str]  # the lines of its traceback, if it has one
    message: str


class CodeLine(NamedTuple):
    file: str
    line: int
    function: str
    code: str  # empty if the traceback does not show it

    @property
    def is_users(self) -> bool:
        return not INSTALLED.search(self.file)


def code_lines(lines: list[str]) -> list[CodeLine]:
    """Reads the frames among these lines, in their order."""
    found = []
    for index, line in enumerate(lines):
        if frame := _FRAME.match(line):
            file, number, function = (group for group in frame.groups() if group is not None)
            after = "".join(lines[index + 1 : index + 2])
            found.append(CodeLine(file, int(number), function, after.strip()[:400] if after.startswith("    ") else ""))
    return found


def type_of(message: str) -> ErrorType:
    return "mistake" if _MISTAKE.match(message) else "bad value" if _BAD_VALUE.match(message) else "other"


def origin_of(frames: list[CodeLine], message: str) -> Origin:
    """`frames` has the outermost first. An error without any counts as raised by the user's own program."""
    last_own = max((index for index, frame in enumerate(frames) if frame.is_users), default=0)
    inner = frames[last_own:]
    modules = [_PACKAGES_FOLDER.sub("", frame.file, count=1) for frame in inner if not frame.is_users]
    packages = [re.split(r"[/\\.]", module)[0] for module in modules]
    package_of_type = found[1] if (found := _PACKAGE_OF_TYPE.match(message)) else ""
    if _SERVICE_CLIENTS.intersection([*packages, package_of_type]):
        return "service client"
    if not modules and type_of(message) == "mistake":
        return "user's code"
    calls = [f"{frame.function}( {frame.code}" for frame in inner]
    may_talk = bool(modules) and packages[-1] not in _LOCAL_LIBRARIES - _FRAMEWORKS
    if any(map(_CALL_TO_PEERS.search, calls)) or (may_talk and _PEERS_MODULE.search(modules[-1])):
        return "call to peers"
    if any(map(_WAITING_CALL.search, calls[:1] + calls[-1:])):
        return "waiting call"
    if modules:
        is_standard = "-packages" not in inner[-1].file and packages[-1] not in _WAITING_MODULES
        return "local library" if is_standard or packages[-1] in _LOCAL_LIBRARIES else "unknown library"
    # An extension leaves no frame, and an editable install has frames like the user's. Only its type shows either.
    if not package_of_type or package_of_type in _LOCAL_LIBRARIES:
        return "user's code"
    is_from_project = bool(inner) and inner[-1].code.startswith("raise ") and _is_beside_script(inner[-1], frames)
    return "user's code" if is_from_project else "unknown library"


def _is_beside_script(frame: CodeLine, frames: list[CodeLine]) -> bool:
    """Says whether a frame's file is in the folder of the user's outermost one, or shares two top folders with it."""
    script = next(one.file for one in frames if one.is_users)
    ours, theirs = (re.split(r"[/\\]", file)[:-1] for file in (script, frame.file))
    return theirs[: len(ours[:3])] == ours[:3]
