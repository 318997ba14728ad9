"""Makes a site of pages that are written to be read in the repository. MkDocs calls these functions."""

import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).resolve().parent.parent
LINK_TO_SOURCE = re.compile(r"\]\(\.\./([^)]+)\)")
PUBLIC_NAME = re.compile(r"^- \[`(\w+)`\]\(\.\./python/.*$", re.MULTILINE)


def on_files(files, config):
    """Adds the README as the home page, and a page for each source file that the docs link to."""
    readme = re.sub(r"\]\((?!https?:|docs/|#)", "](../", (ROOT / "README.md").read_text("utf-8"))
    files.append(File.generated(config, "index.md", content=readme.replace("](docs/", "](")))
    texts = (with_docstrings(file.content_string) for file in files.documentation_pages())
    for path in {path for text in texts for path in LINK_TO_SOURCE.findall(text)}:
        content = (
            f"# {path}\n\n````{'python' if path.endswith('.py') else 'text'}\n{(ROOT / path).read_text('utf-8')}````"
        )
        files.append(File.generated(config, f"source/{path}.md", content=content, inclusion=InclusionLevel.NOT_IN_NAV))


def on_page_markdown(markdown, **_):
    return LINK_TO_SOURCE.sub(r"](source/\1.md)", with_docstrings(markdown))


def with_docstrings(markdown):
    """In the repository the reference links to each name's source. On the site, mkdocstrings shows it in place."""
    return PUBLIC_NAME.sub(r"::: rankpump.\1\n", markdown)
