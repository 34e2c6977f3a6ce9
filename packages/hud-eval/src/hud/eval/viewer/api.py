"""The JSON API. These are plain functions, so each request reads the disk in a thread."""

import json
import math
import time
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from hud.eval.store.environments import environment_changes
from hud.eval.store.errors import NoJobError, StoreError
from hud.eval.store.reader import Reader
from hud.eval.store.videos import find_video
from hud.eval.viewer import grid, rollout
from hud.eval.viewer.blobs import find_blob, media_type, start_of
from hud.eval.viewer.comparing import Pairing, pair, with_other_arguments
from hud.eval.viewer.family import family_of
from hud.eval.viewer.job import ViewedJob
from hud.eval.viewer.library import Library
from hud.eval.viewer.selection import Query, select

LARGEST_ID = 2**63 - 1
_COMPARED_AT_ONCE = 50
_LISTING_SECONDS = 0.3


class _Paging(BaseModel):
    """The query parameters that choose which part of a long list to show."""

    model_config = ConfigDict(defer_build=True)

    page: int = Field(1, ge=1, le=2**31)
    after: int = Field(0, ge=0, le=2**31)
    count: int = Field(100, ge=1, le=1000)
    kind: Literal["all", "better", "worse", "same", "ungraded", "only_in_a", "only_in_b"] = "all"


def answer(data: object, status: int = 200) -> Response:
    # In ASCII, so that a lone surrogate is an escape like any other.
    try:
        text = json.dumps(data, allow_nan=False)
    except ValueError:  # A sum has overflowed.
        text = json.dumps(json.loads(json.dumps(data), parse_constant=lambda _: None))
    return Response(text, status, media_type="application/json")


def attempt_in(path_params: dict[str, Any]) -> int:
    return min(int(path_params["attempt"]), LARGEST_ID)


class Api:
    """The handlers of the viewer's JSON routes."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._pairing: Pairing | None = None

    def routes(self) -> list[Route]:
        one = "/api/jobs/{job}/rollouts/{attempt:int}"
        return [
            Route("/api/folder", self.folder),
            Route("/api/jobs", self.jobs),
            Route("/api/jobs/{job}", self.job),
            Route("/api/jobs/{job}/figures", self.figures),
            Route("/api/jobs/{job}/grid", self.grid),
            Route("/api/jobs/{job}/blobs/{digest}", self.blob),
            Route("/api/jobs/{job}/compare/{other}", self.comparison),
            Route(one, self.rollout),
            Route(f"{one}/steps", self.steps),
            Route(f"{one}/neighbours", self.neighbours),
            Route(f"{one}/videos/{{number:int}}", self.video),
            Route(f"{one}/family", self.family),
        ]

    def folder(self, request: Request) -> Response:
        return answer({"path": str(self._library.root)})

    def jobs(self, request: Request) -> Response:
        """List the jobs, newest first. An entry's `figures` are null if they would hold up the list."""
        deadline = time.monotonic() + _LISTING_SECONDS
        latest_first = sorted(self._library.jobs(), key=_changed_at, reverse=True)
        entries = filter(None, (_entry(job, time.monotonic() < deadline) for job in latest_first))
        return answer(sorted(entries, key=lambda entry: entry["started_at"], reverse=True))

    def job(self, request: Request) -> Response:
        with (job := self._find(request)).now() as now:
            is_mixed = Reader(now.db, job.folder).is_mixed()
            return answer({**job.head(now), "is_mixed": is_mixed, "figures": job.quick_figures(now)})

    def figures(self, request: Request) -> Response:
        with (job := self._find(request)).now() as now:
            return answer(job.figures(now))

    def grid(self, request: Request) -> Response:
        query, paging = _parameters(request)
        with (job := self._find(request)).now() as now:
            chosen = None if query.is_plain else select(now.db, job.ledger(now), query)
            size, total = grid.page_size(now.db), len(chosen.lines) if chosen else grid.count_lines(now.db)
            page = min(paging.page, pages := math.ceil(total / size) or 1)
            start = (page - 1) * size
            lines = chosen.lines[start : start + size] if chosen else grid.lines_in_order(now.db, start, size)
            shown = [grid.line_as_data(now.db, line, now.is_running) for line in lines]
            (batches,) = now.db.execute("SELECT count(*) FROM batches").fetchone()
        for cell in (cell for line in shown for cell in line["cells"] if cell):
            cell["matches"] = not chosen or cell["id"] in chosen.matches
        matches = chosen and len(chosen.matches)
        return answer({"lines": shown, "page": page, "pages": pages, "matches": matches, "batches": batches})

    def rollout(self, request: Request) -> Response:
        with (job := self._find(request)).now() as now:
            return answer({**rollout.record_of(now, attempt_in(request.path_params)), "job": job.head(now)})

    def steps(self, request: Request) -> Response:
        (_, paging), attempt = _parameters(request), attempt_in(request.path_params)
        with (job := self._find(request)).now() as now:
            return answer(rollout.steps_of(now.db, job.folder, attempt, paging.after, paging.count))

    def neighbours(self, request: Request) -> Response:
        """Give the previous and next rollout, among those that the grid's filters leave and in its order."""
        (query, _), attempt = _parameters(request), attempt_in(request.path_params)
        with (job := self._find(request)).now() as now:
            matches = {} if query.is_plain else select(now.db, job.ledger(now), query).matches
            if attempt not in matches:
                return answer(rollout.neighbours_in_order(now.db, attempt))
        ids, position = [None, *matches, None], matches[attempt] + 1
        return answer(
            {"previous": ids[position - 1], "next": ids[position + 1], "place": position, "of": len(matches)}
        )

    def family(self, request: Request) -> Response:
        with self._find(request).now() as now:
            trace_id = rollout.trace_id_of(now.db, attempt_in(request.path_params))
        return answer(family_of(self._library, trace_id))

    def comparison(self, request: Request) -> Response:
        (query, paging), a, b = _parameters(request), self._find(request), self._find(request, "other")
        with a.now() as now_a, b.now() as now_b:
            in_a, in_b, pairing = a.ledger(now_a), b.ledger(now_b), self._pairing
            if not (pairing and pairing.a is in_a and pairing.b is in_b):
                pairing = self._pairing = pair(in_a, in_b, with_other_arguments(now_a.db, now_b.db))
            heads, changes = [a.head(now_a), b.head(now_b)], environment_changes(now_a.db, now_b.db)
        needle = query.search.strip().casefold()
        slugs = [slug for slug in pairing.slugs[paging.kind] if needle in slug.casefold()]
        page = min(paging.page, pages := math.ceil(len(slugs) / _COMPARED_AT_ONCE) or 1)
        rows = [pairing.row(slug) for slug in slugs[(page - 1) * _COMPARED_AT_ONCE :][:_COMPARED_AT_ONCE]]
        figures = {**pairing.figures, "environment_changes": changes}
        return answer({"jobs": heads, **figures, "rows": rows, "page": page, "pages": pages})

    def blob(self, request: Request) -> Response:
        try:
            path = find_blob(self._find(request).folder, request.path_params["digest"])
            kind = media_type(start_of(path, 4))
        except OSError:
            raise HTTPException(404, "this job has no such blob") from None
        return FileResponse(
            path, media_type=kind, headers={"Cache-Control": "private, max-age=86400, immutable"}
        )

    def video(self, request: Request) -> Response:
        with (job := self._find(request)).now() as now:
            trace_id = rollout.trace_id_of(now.db, attempt_in(request.path_params))
        try:
            path = find_video(job.folder, trace_id, f"{request.path_params['number']}.mp4")
        except (OSError, ValueError):
            raise HTTPException(404, "this rollout has no such video") from None
        return FileResponse(path, media_type="video/mp4")

    def _find(self, request: Request, name: str = "job") -> ViewedJob:
        return self._library.use(self._library.find(request.path_params[name]))


def _parameters(request: Request) -> tuple[Query, _Paging]:
    try:
        given = dict(request.query_params)
        return Query.model_validate(given), _Paging.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise HTTPException(400, f"this link's {problem['loc'][0]}= is wrong: {problem['msg']}") from None


def _entry(job: ViewedJob, has_time: bool) -> dict[str, Any] | None:
    try:
        with job.now() as now:
            figures = job.quick_figures(now) if has_time else job.saved_figures(now)
            listed = figures and {name: figures[name] for name in ("mean", "usage")}
            return {**job.head(now), "figures": listed}
    except NoJobError:  # It is about to begin, or never did.
        return None
    except (StoreError, OSError) as error:
        return {
            "key": job.key,
            "job_id": job.folder.name,
            "path": str(job.folder),
            "status": "unreadable",
            "problem": str(error),
            "started_at": _changed_at(job),
        }


def _changed_at(job: ViewedJob) -> str:
    try:
        return datetime.fromtimestamp(job.folder.stat().st_mtime, UTC).isoformat()
    except OSError:
        return ""
