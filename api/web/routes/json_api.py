"""The JSON API. In its paths, `release` is a release's name or "live".

FastAPI publishes each route's docstring in /openapi.json, so these are written for the API's clients.
"""

from http import HTTPStatus
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BaseModel

from oddsky.api.catalogue import Catalogue
from oddsky.api.services.reconstruction import find_reconstruction
from oddsky.api.web import gallery, scatter_plots, source_details, thumbnails
from oddsky.api.web.authentication import TOKEN_REQUIRED_MESSAGE, get_cookie_name, has_token
from oddsky.api.web.context import RequestContext
from oddsky.api.web.downloads import MEDIA_TYPES, serialize_table
from oddsky.api.web.rankings import fetch_rankings
from oddsky.api.web.rows import iter_table_rows
from oddsky.api.web.sandbox.executor import MAX_ROWS
from oddsky.etl.writers.text import as_text
from oddsky.schema.db.error_translation import translate_database_errors
from oddsky.schema.enums import Modality
from oddsky.schema.exceptions import CatalogueStateError, InvalidInputError

COOKIE_MAX_AGE_SECONDS = 30 * 24 * 3600
IMAGE_CACHE_HEADERS = {"Cache-Control": "private, max-age=60"}
DEFAULT_NEIGHBOUR_COUNT = 10
MAX_NEIGHBOUR_COUNT = 1_000

OutputFormat = Literal["json", "csv", "fits", "vot", "parquet"]

router = APIRouter(prefix="/api")


class VerdictRequest(BaseModel):
    """A verdict on a source. A `verdict` of null withdraws the author's latest one."""

    survey: str
    name: str
    verdict: Literal["interesting", "ordinary", "artefact"] | None
    tag: str | None = None
    note: str | None = None
    author: str | None = None


@router.get("/releases")
def list_releases(context: RequestContext) -> Response:
    """List the releases, oldest first."""
    with context.open_read_transaction() as connection:
        return _create_json_response(Catalogue.from_connection(connection).releases())


@router.get("/{release}/outliers")
def list_outliers(
    context: RequestContext, release: str, parameters: Annotated[gallery.GalleryParameters, Query()]
) -> Response:
    """List one page of the headline ranking of `survey` and `modality`."""
    with context.open_read_transaction(release) as connection:
        ranking = gallery.select_gallery_ranking(fetch_rankings(connection), parameters)
        return _create_json_response(gallery.fetch_gallery_page(connection, ranking, parameters))


@router.get("/{release}/source")
def get_source(context: RequestContext, release: str, name: str, survey: str | None = None) -> Response:
    """Return the details of the source `name`, and under `twins` those of its counterparts."""
    with context.open_read_transaction(release) as connection:
        details = source_details.get_source_details(connection, name, survey, with_notes=context.is_owner)
        return _create_json_response(details)


@router.get("/{release}/neighbours")
def list_neighbours(
    context: RequestContext,
    release: str,
    survey: str,
    name: str,
    space: str | None = None,
    k: Annotated[int, Query(ge=1, le=MAX_NEIGHBOUR_COUNT)] = DEFAULT_NEIGHBOUR_COUNT,
) -> Response:
    """List the `k` nearest neighbours of the source `name` in the latent space `space`."""
    with context.open_read_transaction(release) as connection:
        return _create_json_response(source_details.fetch_neighbours(connection, survey, name, space, k))


@router.get("/{release}/spectrum")
def get_spectrum(context: RequestContext, release: str, survey: str, name: str) -> Response:
    """Return a source's spectrum, its model and the common lines. Wavelengths are angstroms in air."""
    with context.open_read_transaction(release) as connection:
        return _create_json_response(source_details.fetch_spectrum_data(connection, survey, name))


@router.get("/{release}/points/{plot_type}")
def list_points(
    context: RequestContext,
    release: str,
    plot_type: scatter_plots.PlotType,
    parameters: Annotated[scatter_plots.ScatterPlotParameters, Query()],
) -> Response:
    """List points of a t-SNE map or the BPT diagram: the top-ranked sources and a sample of the rest."""
    with context.open_read_transaction(release) as connection:
        rankings = scatter_plots.filter_plottable_rankings(fetch_rankings(connection), plot_type)
        ranking = scatter_plots.select_plot_ranking(rankings, parameters)
        return _create_json_response(scatter_plots.fetch_points(connection, plot_type, ranking, parameters))


@router.get("/{release}/thumbnail")
def get_thumbnail(
    context: RequestContext, release: str, survey: str, name: str, modality: Modality
) -> Response:
    """Return a source's thumbnail: SVG for the `modality` spectrum or photometry, and PNG for image."""
    with context.open_read_transaction(release) as connection:
        source = source_details.read_source(connection, survey, name, modality)
    if source.spectrum:
        return _create_svg_response(thumbnails.render_spectrum_svg(source.spectrum))
    if source.photometry:
        return _create_svg_response(thumbnails.render_photometry_svg(source.photometry))
    assert source.image
    return _create_png_response(thumbnails.render_cutout_png(source.image))


@router.get("/{release}/stamp")
def get_stamp(
    context: RequestContext, release: str, survey: str, name: str, part: thumbnails.StampPart
) -> Response:
    """Return a PNG of one `part` of a source's fitted stamp: its pixels, model or residual."""
    with context.open_read_transaction(release) as connection:
        source = source_details.read_source(connection, survey, name, "image")
        reconstruction = find_reconstruction(connection, survey, source, "image")
    if not reconstruction:
        raise CatalogueStateError(
            f"No detector has a model of the stamp of {name!r}. If none has run, run `oddsky detect`."
        )
    return _create_png_response(thumbnails.render_reconstruction_png(reconstruction, part))


@router.get("/{release}/sql")
def execute_sql(
    context: RequestContext,
    release: str,
    query: str,
    output_format: Annotated[OutputFormat, Query(alias="format")] = "json",
) -> Response:
    """Execute `query`, a SELECT on the published relations, and return its complete result in `format`."""
    table, is_truncated = context.execute_untrusted_sql(release, query, MAX_ROWS)
    if is_truncated:
        raise InvalidInputError(f"The result has over {MAX_ROWS:,} rows. Add a LIMIT to the query.")
    if output_format == "json":
        rows = [list(row) for row in iter_table_rows(table)]
        return _create_json_response({"columns": table.column_names, "rows": rows})
    return Response(
        serialize_table(table, table.schema, output_format),
        headers={"Content-Disposition": f'attachment; filename="oddsky.{output_format}"'},
        media_type=MEDIA_TYPES[output_format],
    )


@router.post("/login", status_code=HTTPStatus.NO_CONTENT)
def set_token_cookie(request: Request, response: Response) -> None:
    """Exchange the Bearer token for a cookie."""
    token = request.app.state.security.token
    if not has_token(request, token):
        raise HTTPException(HTTPStatus.UNAUTHORIZED, TOKEN_REQUIRED_MESSAGE)
    response.set_cookie(
        get_cookie_name(request), token, max_age=COOKIE_MAX_AGE_SECONDS, httponly=True, samesite="lax"
    )


@router.post("/live/verdicts", status_code=HTTPStatus.CREATED)
def create_verdict(context: RequestContext, body: VerdictRequest) -> Response:
    """Record a verdict and return the source's verdict history. A shared server requires the token."""
    if not context.is_owner:
        raise HTTPException(HTTPStatus.UNAUTHORIZED, TOKEN_REQUIRED_MESSAGE)
    with translate_database_errors(), context.pool.borrow_connection() as connection:
        history = Catalogue.from_connection(connection).verdict(
            undo=body.verdict is None, **body.model_dump()
        )
    return _create_json_response(history, HTTPStatus.CREATED)


def _create_json_response(content: list[Any] | dict[str, Any], status_code: int = HTTPStatus.OK) -> Response:
    return Response(as_text(content), status_code, media_type="application/json")


def _create_svg_response(content: str) -> Response:
    return Response(content, headers=IMAGE_CACHE_HEADERS, media_type="image/svg+xml")


def _create_png_response(content: bytes) -> Response:
    return Response(content, headers=IMAGE_CACHE_HEADERS, media_type="image/png")
