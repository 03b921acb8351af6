"""Upload an export to the Hub."""

import shlex
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import tenacity
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError, RevisionNotFoundError
from huggingface_hub.utils import validate_repo_id

from .._core.errors import InputError, explained, warn

_UPLOADED = ("*.safetensors", "*.safetensors.index.json", "*config.json", "calibration.json", "README.md", "*.png")
# What a loader could take in place of the new files, or on top of them.
_SUPERSEDED = (
    "adapter_*", "model*.safetensors*", "pytorch_model*", "tf_model*", "flax_model*", "*processor_config.json",
    "reliability.png",
)  # fmt: skip


def _is_passing(error: BaseException) -> bool:
    return isinstance(error, HfHubHTTPError) and error.response.status_code in (408, 429, 500, 502, 503, 504)


# The client retries the transfer of files itself, but not the calls around it.
_patiently = tenacity.retry(
    retry=tenacity.retry_if_exception(_is_passing),
    wait=tenacity.wait_exponential(),
    stop=tenacity.stop_after_attempt(4),
    reraise=True,
)


@dataclass(frozen=True)
class Destination:
    """With `private=None`, a new repo is private and one that exists stays as it is."""

    repo_id: str
    private: bool | None = None
    revision: str | None = None
    create_pr: bool = False
    token: str | None = field(default=None, repr=False)
    commit_message: str | None = None

    def checked(self) -> "Destination":
        """Check the name, the token and the privacy before any slow work. A bare name becomes the user's."""
        with explained(f"{self.repo_id!r} is not a valid repo name", "Use user/name."):
            validate_repo_id(self.repo_id)
        if not (self.token or get_token()):
            raise InputError("There is no Hugging Face token. Run `hf auth login`, or set HF_TOKEN.")
        with explained("The Hub did not accept the token", "Run `hf auth login` with a token that may write."):
            user = _patiently(HfApi(token=self.token).whoami)()
        if user.get("auth", {}).get("accessToken", {}).get("role") == "read":
            raise InputError("The Hugging Face token may only read. Run `hf auth login` with one that may write.")
        whole = self if "/" in self.repo_id else replace(self, repo_id=f"{user['name']}/{self.repo_id}")
        with explained(f"Cannot reach {whole.repo_id}", "Try again."):
            _patiently(whole._is_public)()
        return whole

    def _is_public(self) -> bool:
        try:
            public = HfApi(token=self.token).model_info(self.repo_id).private is False
        except RepositoryNotFoundError:
            return False
        if public and self.private:
            raise InputError(f"{self.repo_id} exists and is public, but privacy was asked for. Choose another repo.")
        return public

    def retry_command(self, folder: Path) -> str:
        options = ["--private"] * (self.private is not False) + ["--create-pr"] * self.create_pr
        options += ["--revision", self.revision] if self.revision else []
        options += [part for pattern in _SUPERSEDED for part in ("--delete", pattern)]
        return shlex.join(["hf", "upload", self.repo_id, str(folder), *options])

    def push(self, folder: Path, retry: str) -> str:
        """Replace the repo's model, card and figures in one commit, and return that commit's URL."""
        with explained(f"The upload to {self.repo_id} failed", retry):
            public = _patiently(self._is_public)()
            url = self._commit({file.name: file for pattern in _UPLOADED for file in sorted(folder.glob(pattern))})
        if public and self.private is None:
            warn(f"{self.repo_id} existed already and is public, so anyone can now download this model.")
        return url

    @_patiently
    def _commit(self, files: dict[str, Path]) -> str:
        api, revision = HfApi(token=self.token), self.revision
        api.create_repo(self.repo_id, private=self.private is not False, exist_ok=True)
        if revision is not None and revision != "main" and not revision.startswith("refs/pr/"):
            api.create_branch(self.repo_id, branch=revision, exist_ok=True)
        try:
            others = [name for name in api.list_repo_files(self.repo_id, revision=revision) if name not in files]
        except RevisionNotFoundError:  # a repo without a commit
            others = []
        stale = [name for name in others if "/" not in name and any(fnmatch(name, each) for each in _SUPERSEDED)]
        operations: list[Any] = [
            *map(CommitOperationDelete, stale),
            *(CommitOperationAdd(*file) for file in files.items()),
        ]
        message = self.commit_message or "Add calibrated model"
        return api.create_commit(
            self.repo_id, operations, commit_message=message, revision=revision, create_pr=self.create_pr
        ).commit_url
