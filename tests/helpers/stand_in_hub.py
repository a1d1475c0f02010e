"""Loopback servers: one for any handler, and a Hub that the real client can read and write."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "token-for-tests"


@contextmanager
def serving(handle):
    """Yield the address of a server that passes each request to `handle`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            handle(self)

        do_HEAD = do_POST = do_PUT = do_GET  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def respond(request, body, status=200, headers=None):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    request.send_response(status)
    for name, value in ({"Content-Length": len(content)} | (headers or {})).items():
        request.send_header(name, str(value))
    request.end_headers()
    if request.command != "HEAD":
        request.wfile.write(content)


@dataclass
class Repository:
    private: bool
    commits: dict = field(default_factory=dict)  # each commit's files, the newest last

    @property
    def head(self):
        return next(reversed(self.commits))

    @property
    def files(self):
        return self.commits[self.head]

    def commit(self, files):
        self.commits[hashlib.sha1(repr((len(self.commits), files)).encode()).hexdigest()] = files


def _listing(files, folder, paths, recursive):
    entries = {str(up): "directory" for name in files for up in PurePosixPath(name).parents[:-1]}
    entries |= dict.fromkeys(files, "file")
    if paths is None:
        paths = [
            n
            for n in entries
            if PurePosixPath(folder) in PurePosixPath(n).parents[: None if recursive else 1]
        ]
    return [
        {"type": entries[name], "path": name, "size": len(files.get(name, b"")), "oid": "0"}
        for name in paths
        if name in entries
    ]


class Hub:
    def __init__(self):
        self.url = None
        self.repos, self.large_files, self.requests = {}, {}, []
        self.refuses_uploads, self.bytes_served = False, 0

    def create(self, repo_id, private, files=None):
        self.repos[repo_id] = Repository(private)
        self.repos[repo_id].commit({".gitattributes": b""} | (files or {}))

    def __call__(self, request):
        path = unquote(urlsplit(request.path).path)
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        self.requests.append(f"{request.command} {path}")
        signed = request.headers.get("Authorization") == f"Bearer {TOKEN}"
        reply = self._route(path, urlsplit(request.path).query, body, signed)
        if (part := request.headers.get("Range")) and isinstance(reply[0], bytes):
            first, last = map(int, re.findall(r"\d+", part))
            reply = reply[0][first : last + 1], 206, reply[2]
        self.bytes_served += len(reply[0]) * (request.command == "GET")
        respond(request, *reply)

    def _route(self, path, query, body, signed):
        if path == "/api/validate-yaml":
            return ({},)
        if path.startswith("/large/"):
            self.large_files[hashlib.sha256(body).hexdigest()] = body
            return {}, 403 if self.refuses_uploads else 200
        if path == "/api/repos/create":
            if not signed:
                return {"error": "Invalid credentials in Authorization header"}, 401
            asked = json.loads(body)
            repo_id = f"{asked['organization']}/{asked['name']}"
            reply = {"url": f"{self.url}/datasets/{repo_id}"}
            if repo_id in self.repos:
                return reply | {"error": "You already created this dataset repo"}, 409
            self.create(repo_id, asked.get("visibility") == "private")
            return (reply,)
        match = re.fullmatch(
            r"(?:/api)?/datasets/([^/]+/[^/]+?)(?:\.git)?(?:/([\w-]+)/(.*))?", path
        )
        repo = self.repos.get(match[1]) if match else None
        if repo is None or (repo.private and not signed):
            return {"error": "Repository not found"}, 404, {"X-Error-Code": "RepoNotFound"}
        if match[2] in {"preupload", "info", "commit"}:
            return getattr(self, f"_{match[2]}")(match[1], body)
        asked = parse_qs(body.decode() or query.lower())
        return self._read(match[1], match[2], match[3] or "main", asked)

    def _read(self, repo_id, action, rest, asked):
        repo = self.repos[repo_id]
        revision, _, name = rest.partition("/")
        commit = repo.head if revision == "main" else revision
        if (files := repo.commits.get(commit)) is None:
            return {"error": "Invalid rev id"}, 404, {"X-Error-Code": "RevisionNotFound"}
        if action in {"tree", "paths-info"}:
            return (_listing(files, name, asked.get("paths"), asked.get("recursive") == ["true"]),)
        if action != "resolve":
            return ({"id": repo_id, "sha": commit, "private": repo.private},)
        if name not in files:
            return {}, 404, {"X-Error-Code": "EntryNotFound"}
        etag = hashlib.sha1(files[name]).hexdigest()
        return files[name], 200, {"X-Repo-Commit": commit, "ETag": f'"{etag}"'}

    def _preupload(self, repo_id, body):
        def plan(name):
            content = self.repos[repo_id].files.get(name, b"")
            large = name.endswith(".parquet")
            blob = b"blob %d\0%s" % (len(content), content)
            return {
                "path": name,
                "uploadMode": "lfs" if large else "regular",
                "shouldIgnore": False,
                "oid": (hashlib.sha256(content) if large else hashlib.sha1(blob)).hexdigest(),
            }

        return ({"files": [plan(file["path"]) for file in json.loads(body)["files"]]},)

    def _info(self, _, body):
        upload = {"actions": {"upload": {"href": f"{self.url}/large/file"}}}
        return ({"objects": [each | upload for each in json.loads(body)["objects"]]},)

    def _commit(self, repo_id, body):
        repo = self.repos[repo_id]
        files = dict(repo.files)
        for line in map(json.loads, body.splitlines()):
            kind, value = line["key"], line["value"]
            if kind == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif kind == "lfsFile":
                files[value["path"]] = self.large_files[value["oid"]]
            elif kind == "deletedFile":
                del files[value["path"]]
            elif value["parentCommit"] != repo.head:
                return {"error": "A commit has happened since"}, 412
        repo.commit(files)
        url = f"{self.url}/datasets/{repo_id}/commit/{repo.head}"
        return ({"commitUrl": url, "commitOid": repo.head},)
