"""The HTML pages. A page's URL holds its release and all of its options, so it can be shared."""

from functools import partial
from http import HTTPStatus
from typing import Annotated, Any
from urllib.parse import urlencode

import jinja2
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from oddsky.api.formatting import format_cell
from oddsky.api.services.verdicts import VERDICTS, get_default_author
from oddsky.api.web import gallery, scatter_plots, source_details
from oddsky.api.web.context import RequestContext, get_schema_name
from oddsky.api.web.downloads import MEDIA_TYPES
from oddsky.api.web.examples import SQL_EXAMPLES
from oddsky.api.web.rankings import fetch_rankings
from oddsky.api.web.rows import iter_table_rows
from oddsky.api.web.sandbox.executor import list_queryable_relations
from oddsky.schema.db.connection import Connection, fetch_dict_rows
from oddsky.schema.enums import FLAGS, GROUPS
from oddsky.schema.exceptions import DatabaseUnavailableError, OddskyError
from oddsky.schema.releases.names import LIVE
from oddsky.schema.views import get_description

# Qualified, because a release's schema lists only that release.
NAVIGATION_QUERY = "SELECT release, title FROM public.releases ORDER BY created_at"

SQL_PAGE_ROW_LIMIT = 200
NEIGHBOUR_COUNT = 8
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("oddsky.api.web"), autoescape=True, trim_blocks=True
)
TEMPLATES.filters["format_cell"] = format_cell

router = APIRouter(include_in_schema=False)


def render_error_page(request: Request, message: str, status_code: int) -> Response:
    """Return a page that displays `message`, with `status_code`. It does not use the database."""
    return _render_page(request, "base.html", None, status_code, error=message)


@router.get("/")
def _redirect_to_gallery() -> Response:
    return RedirectResponse(_build_url("r", LIVE, "outliers"))


@router.get("/r/{release}/outliers")
def _render_gallery_page(
    request: Request,
    context: RequestContext,
    release: str,
    parameters: Annotated[gallery.GalleryParameters, Query()],
) -> Response:
    with context.open_read_transaction(release) as connection:
        rankings = fetch_rankings(connection)
        ranking = gallery.select_gallery_ranking(rankings, parameters)
        return _render_page(
            request,
            "gallery.html",
            connection,
            rankings=gallery.filter_headline_rankings(rankings),
            selected_ranking=ranking,
            sources=gallery.fetch_gallery_page(connection, ranking, parameters),
            parameters=parameters,
            groups=GROUPS,
            flags=FLAGS,
        )


@router.get("/r/{release}/source")
def _render_source_page(
    request: Request,
    context: RequestContext,
    release: str,
    name: str,
    survey: str | None = None,
    space: str | None = None,
) -> Response:
    with context.open_read_transaction(release) as connection:
        source = source_details.get_source_details(
            connection, name.strip(), survey, with_notes=context.is_owner
        )
        neighbours = source_details.fetch_neighbours(
            connection, source["survey"], source["name"], space, NEIGHBOUR_COUNT
        )
        return _render_page(request, "source.html", connection, source=source, neighbours=neighbours)


@router.get("/r/{release}/sql")
def _render_sql_page(request: Request, context: RequestContext, release: str, query: str = "") -> Response:
    status_code = HTTPStatus.OK
    result_variables: dict[str, Any] = {}
    if query:
        try:
            table, is_truncated = context.execute_untrusted_sql(release, query, SQL_PAGE_ROW_LIMIT)
        except DatabaseUnavailableError:
            raise
        except OddskyError as error:  # displayed above the form, so that the query can be corrected
            status_code, result_variables = HTTPStatus.BAD_REQUEST, {"error": str(error)}
        else:
            result_variables = {
                "columns": table.column_names,
                "rows": list(iter_table_rows(table)),
                "is_truncated": is_truncated,
            }
    with context.open_read_transaction(release) as connection:
        view_names = list_queryable_relations(connection)[get_schema_name(release)]
        return _render_page(
            request,
            "sql.html",
            connection,
            status_code,
            query=query or next(iter(SQL_EXAMPLES.values())),
            examples=SQL_EXAMPLES,
            view_descriptions={view_name: get_description(view_name) for view_name in view_names},
            download_formats=MEDIA_TYPES,
            **result_variables,
        )


# This path also matches the pages above, so it must be registered last.
@router.get("/r/{release}/{plot_type}")
def _render_scatter_plot_page(
    request: Request,
    context: RequestContext,
    release: str,
    plot_type: scatter_plots.PlotType,
    parameters: Annotated[scatter_plots.ScatterPlotParameters, Query()],
) -> Response:
    with context.open_read_transaction(release) as connection:
        rankings = scatter_plots.filter_plottable_rankings(fetch_rankings(connection), plot_type)
        return _render_page(
            request,
            "scatter_plot.html",
            connection,
            rankings=rankings,
            selected_ranking=scatter_plots.select_plot_ranking(rankings, parameters),
            parameters=parameters,
            colour_properties=scatter_plots.COLOUR_QUERIES,
            top_point_count=scatter_plots.TOP_POINT_COUNT,
            sampled_point_count=scatter_plots.SAMPLED_POINT_COUNT,
        )


def _render_page(
    request: Request,
    template_name: str,
    connection: Connection | None,
    status_code: int = HTTPStatus.OK,
    **variables: Any,
) -> Response:
    """Render a template with `variables` and those that every page uses. An error page has no connection."""
    release = request.path_params.get("release", LIVE) if connection else LIVE
    is_local_owner = request.state.is_owner and not request.app.state.security.is_shared
    common_variables = {
        "release": release,
        "releases": fetch_dict_rows(connection, NAVIGATION_QUERY) if connection else [],
        "page_name": request.url.path.rpartition("/")[-1],
        "query_parameters": dict(request.query_params),
        "build_page_url": partial(_build_url, "r", release),
        "build_api_url": partial(_build_url, "api", release),
        "verdicts": VERDICTS,
        "default_author": get_default_author() if is_local_owner else "",
    }
    template = TEMPLATES.get_template(template_name)
    return HTMLResponse(template.render(common_variables | variables), status_code)


def _build_url(prefix: str, release: str, endpoint: str, **parameters: Any) -> str:
    """Return /prefix/release/endpoint, with those of the query `parameters` that are not empty."""
    path = f"/{prefix}/{release}/{endpoint}"
    query_string = urlencode({name: value for name, value in parameters.items() if value not in (None, "")})
    return f"{path}?{query_string}" if query_string else path
