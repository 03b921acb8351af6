"""A Hub on the loopback address, with just what the real client calls to push and load a model."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote, urlsplit

TOKEN = "hf_dummy"
COMMIT = "c0ffee" * 6 + "0000"


@dataclass
class Repo:
    private: bool
    files: dict = field(default_factory=dict)
    commits: list = field(default_factory=list)
    messages: list = field(default_factory=list)
    older: dict = field(default_factory=dict)
    """The files of other commits, by their hashes."""
    hiccups: list = field(default_factory=list)
    """Status codes to answer its next commits and file requests with."""
    downloaded: list = field(default_factory=list)


class Handler(BaseHTTPRequestHandler):
    """The server's `repos` holds the state. Repos called `error` and `drop` fail during the commit."""

    def log_message(self, *_):
        pass

    def reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "X-Repo-Commit": COMMIT, **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_POST(self):
        path, url = unquote(urlsplit(self.path).path), f"http://127.0.0.1:{self.server.server_port}"
        if "/drop/commit/" in path:
            self.rfile.read(100)
            return self.connection.close()
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            self.server.repos.setdefault(name, Repo(asked.get("private") or asked.get("visibility") == "private"))
            return self.reply({"url": f"{url}/{name}"})
        if "/preupload/" in path:
            files = json.loads(body)["files"]
            return self.reply(
                {"files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files]}
            )
        if "/error/commit/" in path:
            return self.reply({"error": "Internal error"}, 500)
        if match := re.fullmatch("/api/models/(.+)/commit/(.+)", path):
            repo = self.server.repos[match[1]]
            if repo.hiccups:
                return self.reply({"error": "Try again"}, repo.hiccups.pop())
            repo.commits.append(self.path.partition("/commit/")[2])
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    repo.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                elif line["key"] == "header":
                    repo.messages.append(line["value"]["summary"])
                elif line["key"] == "deletedFile":
                    del repo.files[line["value"]["path"]]
            return self.reply(
                {
                    "commitUrl": f"{url}/{match[1]}/commit/{COMMIT}",
                    "commitOid": COMMIT,
                    "pullRequestUrl": f"{url}/{match[1]}/discussions/1",
                }
            )
        return self.reply({})

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        if path == "/api/whoami-v2":
            known = self.headers["Authorization"] == f"Bearer {TOKEN}"
            return self.reply({"name": "me"}) if known else self.reply({"error": "Invalid token"}, 401)
        match = re.fullmatch("(?:/api/models)?/([^/]+/[^/]+)(?:/(resolve|revision|tree)/([^/]+)/?(.*))?", path)
        if not match or match[1] not in self.server.repos:
            return self.reply({"error": "Not found"}, 404, X_Error_Code="RepoNotFound")
        repo, action, revision, name = self.server.repos[match[1]], *match.groups()[1:]
        if action == "resolve" and repo.hiccups:
            return self.reply({"error": "Try again"}, repo.hiccups.pop())
        files, commit = repo.older.get(revision, repo.files), revision if revision in repo.older else COMMIT
        reply = partial(self.reply, **{"X-Repo-Commit": commit})
        tags = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if name and name not in files:
            return reply({"error": "Not found"}, 404, X_Error_Code="EntryNotFound")
        if action == "resolve":
            repo.downloaded += [name] * (self.command == "GET")
            return reply(files[name], ETag=f'"{tags[name]}"')
        if action == "tree":
            return reply(
                [{"type": "file", "path": name, "size": len(files[name]), "oid": tags[name]} for name in files]
            )
        siblings = [{"rfilename": name} for name in files]
        return reply({"id": match[1], "sha": commit, "private": repo.private, "siblings": siblings})

    do_HEAD = do_GET
