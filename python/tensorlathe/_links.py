"""Fetches a model by its link. The forms of link are those of the page, in `web/js/hosts.js`."""

import http.client
import json
import re
import urllib.error
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urljoin, urlsplit

from . import _engine
from ._errors import BadFileError, BadOptionError, LimitError, UnsupportedError
from ._progress import Progress, Reporter
from ._sources import Stored

_HUB = "https://huggingface.co"
#: In a link to the hub, these follow the repository's name. The first ones are followed by a file's path.
_FILE_VIEWS = ("resolve", "blob", "raw", "blame", "edit")
_VIEWS = (*_FILE_VIEWS, "tree", "commit", "commits")
#: Names of files that may be opened, from the most wanted to the least.
_PREFERENCES = (
    r"\.(onnx|tflite|lite|pt2|pb|keras|mlir|mlirbc|stablehlo)$|(^|/)model\.json$",
    # This is the type that llama.cpp takes from such a repository.
    r"q4_k_m[^/]*\.gguf$",
    r"\.gguf$",
    r"(?<!\.weights)\.(h5|hdf5)$",
    r"\.(zip|tar|tgz|tar\.gz)$",
    r"\.safetensors$",
)
_NO_MODEL = (
    r"(^|/)(\.|tf_model\.h5$|mmproj)|(fingerprint|keras_metadata|(^|/)(in|out)put_\d+)\.pb$"
    r"|-(?!00001)\d{5}-of-\d+\.gguf$"
)
#: What may hold the weights beside a config.json, in the order in which transformers looks for them.
_WEIGHT_FILES = [
    f"{name}{ending}" for name in ("model.safetensors", "pytorch_model.bin") for ending in ("", ".index.json")
]
#: What a language model's folder holds besides its weights: its settings, its tokenizer and any adapter.
_BELONGINGS = r"(\d+_\w+/)?\w[\w.-]*(?<!\.index)(?<!^model)\.(json|txt|jinja|model)|adapter_model\.\w+"
_HAS_EXTENSION = re.compile(r"\.[a-z]\w*$", re.IGNORECASE)
_LFS_POINTER = b"version https://git-lfs"
#: A listing that goes on for longer than this is not a model's.
_MOST_PAGES = 100
_SECONDS_OF_SILENCE = 60
_CHUNK_BYTES = 1 << 20


class _RefusedError(BadFileError):
    """The host has answered, and does not give the file."""


@dataclass
class _Folder:
    """A folder on the hub that has a config.json with weights beside it.

    Attributes:
        url: What the addresses of its files start with.
        exported: The path of a model file in it, for when its architecture is not known.
    """

    name: str
    url: str
    paths: list[str]
    exported: str | None


def download(link: str, progress: Progress) -> Stored:
    located = _locate(link)
    return _download_folder(located, progress) if isinstance(located, _Folder) else _download_file(located, progress)


def _download_folder(folder: _Folder, progress: Progress) -> Stored:
    stored = Stored.temporary(_file_name(folder.name))

    def fetch(name: str) -> Path:
        path = stored.path / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with Reporter("Downloading", progress) as report:
                _fetch([folder.url + quote(name)], path, report)
        return path

    config = fetch("config.json")
    if folder.exported and not _has_known_architecture(config):
        return _download_file([folder.url + quote(folder.exported)], progress)
    weights = fetch(next(name for name in _WEIGHT_FILES if name in folder.paths))
    index = weights.read_text(errors="replace") if weights.suffix == ".json" else ""
    for name in folder.paths:
        is_shard = re.fullmatch(r"\w[\w.-]*", name) and f'"{name}"' in index
        if is_shard or re.fullmatch(_BELONGINGS, name):
            fetch(name)
    return stored


def _has_known_architecture(config: Path) -> bool:
    """Whether a config.json that lies alone is refused only for what it lacks beside it."""
    try:
        _engine.open(config, "{}", [], None)
    except (UnsupportedError, BadFileError) as error:
        return isinstance(error, BadFileError)
    return True


def _download_file(places: list[str], progress: Progress) -> Stored:
    stored = Stored.temporary(".download")
    with Reporter("Downloading", progress) as report:
        target = _fetch(places, stored.path, report)
    # Side files are also sought where a redirect led, except on the hub: it redirects to a store that keeps each file
    # under a hash, with nothing beside it.
    is_moved = target not in places and not _is_on_hub(places[0]) and _HAS_EXTENSION.search(urlsplit(target).path)
    named = target if is_moved and not _HAS_EXTENSION.search(urlsplit(places[0]).path) else places[0]
    # The folder's name is kept too, since a SavedModel is named after its folder.
    folder, name = [_file_name(part) for part in f"/{urlsplit(named).path.rstrip('/')}".rsplit("/", 2)[-2:]]
    path = stored.path.parent / folder / name
    path.parent.mkdir()
    stored.path = stored.path.rename(path)
    # A signature in the query may hold for the model's file alone, so the last try is without it.
    bases = list(dict.fromkeys([*([target] if is_moved else []), *places, places[0].partition("?")[0]]))
    stored.supply = lambda side: _fetch_side_file(bases, side, path.parent / side, progress)
    return stored


def _file_name(part: str) -> str:
    return re.sub(r'[\\/:*?"<>|\x00-\x1f]', "_", unquote(part)).strip(".") or "model"


def _fetch_side_file(bases: list[str], side: str, path: Path, progress: Progress) -> None:
    """Downloads a side file from beside the first of `bases` that has it.

    The engine's reader has checked that `side` stays within the model's folder, and it reports a missing file.
    """
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    # On the hub, an exported language model lies in a folder of this name, and its tokenizer in the one around that.
    is_shared = re.fullmatch(r"(tokenizer|special_tokens_map|chat_template|generation_config|config)[\w.]*", side)
    outer_bases = [re.sub(r"/onnx(/[^/]*)$", r"\1", base) for base in bases if is_shared]
    for base in dict.fromkeys(bases + outer_bases):
        url = urlsplit(urljoin(base, quote(side)))._replace(query=urlsplit(base).query).geturl()
        try:
            with Reporter("Downloading", progress) as report:
                _fetch([url], path, report)
        except _RefusedError:
            continue
        if not _is_pointer(path):
            return


def _fetch(places: list[str], path: Path, report: Any) -> str:
    """Saves the first of `places` that is not a Git LFS pointer, or else the last. Returns its URL after redirects."""
    for url in places:
        with _opened(url) as response, path.open("wb") as file:
            size = response.length
            try:
                while chunk := response.read(_CHUNK_BYTES):
                    file.write(chunk)
                    if report and size:
                        report(file.tell() / size)
            except (OSError, http.client.HTTPException) as error:
                raise _unfetched(url, error) from error
            if size is not None and file.tell() != size:
                raise _unfetched(url, f"it ended after {file.tell()} of {size} bytes")
        if not _is_pointer(path):
            break
    return str(response.url)


def _is_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_LFS_POINTER)) == _LFS_POINTER


def _unfetched(url: str, cause: object, kind: type[BadFileError] = BadFileError) -> BadFileError:
    return kind(f"{url} could not be fetched: {cause}", file=url)


def _opened(url: str) -> Any:
    try:
        request = urllib.request.Request(quote(url, safe="%/:?&=#@+,;~[]!$'()*"), headers={"User-Agent": "tensorlathe"})
        return urllib.request.urlopen(request, timeout=_SECONDS_OF_SILENCE)
    except urllib.error.HTTPError as refusal:
        cause = f"HTTP {refusal.code}"
        if _is_on_hub(url) and refusal.code in (401, 403):
            is_gated = refusal.headers.get("X-Error-Code") == "GatedRepo"
            cause += (
                f". The model is {'gated' if is_gated else 'gated or private, or its name is wrong'}. Tensorlathe does "
                "not sign in: get access on its Hugging Face page, download the files, and open those."
            )
        refusal.close()
        raise _unfetched(url, cause, _RefusedError) from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise _unfetched(url, getattr(error, "reason", error)) from error


def _is_on_hub(url: str) -> bool:
    return bool(re.fullmatch(r"(www\.)?(huggingface|hf)\.co", urlsplit(url).hostname or ""))


def _locate(link: str) -> list[str] | _Folder:
    """The URLs of the file that a link stands for. A second URL is for when the first gives a Git LFS pointer."""
    if link.lower().startswith("hf://"):
        return _locate_on_hub(_hub_page(link))
    if _is_on_hub(link):
        return _locate_on_hub(link)
    address = urlsplit(link)
    parts = [part for part in address.path.split("/") if part]
    if address.hostname in ("github.com", "www.github.com"):
        view = parts.pop(2) if len(parts) > 2 else "tree"
        if view == "tree":
            raise BadOptionError(f"{link} is a folder; give the link of the model's file in it", file=link)
        if view not in ("blob", "raw"):
            return [link]
    elif address.hostname != "raw.githubusercontent.com":
        return [link]
    path = "/".join(parts) + (f"?{address.query}" if "token" in parse_qs(address.query) else "")
    return [f"https://raw.githubusercontent.com/{path}", f"https://media.githubusercontent.com/media/{path}"]


def _hub_page(link: str) -> str:
    """The page for `hf://[KIND/]OWNER/NAME[@REVISION][/PATH]`."""
    found = re.fullmatch(r"((?:(?:models|datasets|spaces)/)?[^/@]+/[^/@]+)(?:@(refs/[^/]+/[^/]+|[^/]+))?(.*)", link[5:])
    if not found:
        raise BadOptionError(f"{link} names no repository", file=link)
    repository, revision, path = found.groups()
    return f"{_HUB}/{repository}/{'blob' if _HAS_EXTENSION.search(path) else 'tree'}/{revision or 'main'}{path}"


def _locate_on_hub(link: str) -> list[str] | _Folder:
    address = urlsplit(link)
    parts = [part for part in address.path.split("/") if part]
    if parts[:1] == ["api"]:
        return [link]
    kind = parts.pop(0) if parts and parts[0] in ("models", "datasets", "spaces") else "models"
    if not parts:
        raise BadOptionError(f"{link} names no repository", file=link)
    # The oldest repositories have no owner.
    name_length = 1 if len(parts) > 2 and parts[1] in _VIEWS and parts[2] not in _VIEWS else 2
    repository = "/".join(parts[:name_length])
    # Any other page, such as a discussion, stands for the whole repository.
    view, *rest = parts[name_length:] if parts[name_length:] and parts[name_length] in _VIEWS else ["tree"]
    revision_length = 3 if rest[:1] == ["refs"] else 1
    revision = "%2F".join(rest[:revision_length]) or "main"
    inside = rest[revision_length:]
    files = f"{_HUB}/{'' if kind == 'models' else f'{kind}/'}{repository}/resolve/{revision}/"
    is_config = view in _FILE_VIEWS and inside[-1:] == ["config.json"]
    if is_config:
        inside.pop()
    elif view in _FILE_VIEWS:
        return [files + "/".join(inside) + (f"?{address.query}" if address.query else "")]
    if chosen := parse_qs(address.query).get("show_file_info"):
        return [files + quote(chosen[0])]
    listing = f"{_HUB}/api/{kind}/{repository}/tree/{'/'.join([revision, *inside])}?recursive=true"
    prefix = "".join(f"{part}/" for part in inside)
    paths = [path.removeprefix(unquote(prefix)) for path in _listed(listing)]
    shortest_first = sorted((path for path in paths if not re.search(_NO_MODEL, path, re.IGNORECASE)), key=len)
    by_kind = [[path for path in shortest_first if re.search(names, path, re.IGNORECASE)] for names in _PREFERENCES]
    exports = [] if is_config else by_kind[0]
    # As in a folder on disk, the original gives way to one exported file, but not to several.
    if "config.json" in paths and any(name in paths for name in _WEIGHT_FILES) and len(exports) != 1:
        name = [*repository.split("/"), *inside][-1]
        return _Folder(name, files + prefix, paths, exports[0] if exports else None)
    if is_config:
        raise BadFileError(f"{link} has no weights beside it, such as {_WEIGHT_FILES[0]}", file=link)
    # An XML file is OpenVINO's graph if it has its weights beside it.
    graphs = [
        path for path in shortest_first if re.search(r"(?<!tokenizer)\.xml$", path) and f"{path[:-3]}bin" in paths
    ]
    for found in [by_kind[0], graphs, *by_kind[1:]]:
        if found:
            return [files + prefix + quote(found[0])]
    raise BadFileError(f"{link} holds no model that Tensorlathe opens", file=link)


def _listed(first: str) -> Iterator[str]:
    """The paths of the files on all pages of a listing."""
    page = first
    for _ in range(_MOST_PAGES):
        with _opened(page) as response:
            try:
                yield from [entry["path"] for entry in json.load(response) if entry.get("type") != "directory"]
            except (OSError, ValueError, LookupError, AttributeError, TypeError) as error:
                raise _unfetched(page, "it is not a list of files") from error
        following = re.search(r'<([^>]+)>\s*;\s*rel="?next', response.headers.get("Link", ""))
        if not following:
            return
        page = urljoin(page, following[1])
        if not _is_on_hub(page):
            raise _unfetched(first, "its next page is on another host")
    raise LimitError(f"{first} lists too many files; give the link of the model's file or folder", file=first)
