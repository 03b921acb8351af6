"""Upload an export to the Hub."""

import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi, get_token
from huggingface_hub.utils import validate_repo_id

from .._core.errors import InputError, explained

_UPLOADED = ("*.safetensors", "*.safetensors.index.json", "*config.json", "calibration.json", "README.md", "*.png")


@dataclass(frozen=True)
class Destination:
    repo_id: str
    private: bool = True
    revision: str | None = None
    create_pr: bool = False
    token: str | None = field(default=None, repr=False)

    def checked(self) -> "Destination":
        """Check the name and the token before any slow work, and complete a bare name with the user's."""
        with explained(f"{self.repo_id!r} is not a valid repo name", "Use user/name."):
            validate_repo_id(self.repo_id)
        if not (self.token or get_token()):
            raise InputError("There is no Hugging Face token. Run `hf auth login`, or set HF_TOKEN.")
        with explained("The Hub did not accept the token", "Run `hf auth login` with a token that may write."):
            user = HfApi(token=self.token).whoami()
        if user.get("auth", {}).get("accessToken", {}).get("role") == "read":
            raise InputError("The Hugging Face token may only read. Run `hf auth login` with one that may write.")
        return self if "/" in self.repo_id else replace(self, repo_id=f"{user['name']}/{self.repo_id}")

    def retry_command(self, folder: Path) -> str:
        options = ["--private"] * self.private + ["--create-pr"] * self.create_pr
        options += ["--revision", self.revision] if self.revision else []
        return shlex.join(["hf", "upload", self.repo_id, str(folder), *options])

    def push(self, folder: Path, retry: str) -> str:
        """Upload the model, its card and its figures in one commit, and return that commit's URL."""
        api = HfApi(token=self.token)
        files = sorted({file for pattern in _UPLOADED for file in folder.glob(pattern)})
        with explained(f"The upload to {self.repo_id} failed", retry):
            api.create_repo(self.repo_id, private=self.private, exist_ok=True)
            if self.revision not in (None, "main") and not str(self.revision).startswith("refs/pr/"):
                api.create_branch(self.repo_id, branch=str(self.revision), exist_ok=True)
            return api.create_commit(
                self.repo_id,
                [CommitOperationAdd(file.name, file) for file in files],
                commit_message="Add calibrated model",
                revision=self.revision,
                create_pr=self.create_pr,
            ).commit_url
