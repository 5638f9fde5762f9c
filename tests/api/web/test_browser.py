"""The pages and their scripts, in a real browser."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.api.web.conftest import UNSAFE_NAME, start_web_server
from tests.helpers import fetch_rows, fetch_value, require_program

# These stop Chromium's background requests to other hosts.
CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=require_program("chromium"), args=CHROMIUM_ARGUMENTS)
        yield browser
        browser.close()


@pytest.fixture
def page(browser, web_server):
    """Yield the gallery page. Fail on a script or server error, an external request or injected HTML."""
    errors = []

    def record_policy_violation(message):
        if "Content Security" in message.text:
            errors.append(message.text)

    def record_external_request(request):
        if not re.match(r"http://127|data:|blob:", request.url):
            errors.append(request.url)

    def record_server_error(response):
        if response.status >= 500:
            errors.append(response.url)

    page = browser.new_page(viewport={"width": 1280, "height": 900})
    expect.set_options(timeout=30_000)
    page.on("pageerror", errors.append)
    page.on("console", record_policy_violation)
    page.on("request", record_external_request)
    page.on("response", record_server_error)
    page.goto(web_server.address)
    yield page
    assert errors == []
    assert page.evaluate("window.hacked") is None
    page.close()


def get_card_names(page):
    return page.locator(".card strong").all_text_contents()


def test_navigation_through_gallery_source_verdict_neighbour_and_release(page, web_server):
    catalogue = web_server.catalogue
    assert get_card_names(page) == catalogue.top(48, survey="gama")["name"].tolist()
    page.fill("[name=z_min]", "0.3")
    page.get_by_role("button", name="Show").click()
    page.wait_for_url("**z_min=0.3**")
    assert get_card_names(page) == catalogue.top(48, survey="gama", where="z >= 0.3")["name"].tolist()

    page.goto(web_server.address)
    for key in ("j", "j", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text(UNSAFE_NAME)
    expect(page.locator(".spectrum .legendtext")).to_have_text(["error", "data", "model"])
    assert page.locator("tr:has-text(' of ')").count() == 8
    page.wait_for_load_state("networkidle")
    stamp_widths = page.locator("figure img").evaluate_all(
        "images => images.map(image => image.naturalWidth)"
    )
    assert stamp_widths == [192] * 3
    bin_count_expression = "document.querySelector('.spectrum').data[1].x.length"
    assert page.evaluate(bin_count_expression) < 1500
    page.evaluate("Plotly.relayout(document.querySelector('.spectrum'), {'xaxis.range': [6000, 6200]})")
    page.wait_for_function(f"() => {bin_count_expression} > 4000")

    expect(page.locator("#verdict-form")).to_be_visible()
    page.keyboard.press("n")
    page.keyboard.type(f"{UNSAFE_NAME}\ni")
    expect(page.locator("#history li")).to_contain_text([f"interesting · {UNSAFE_NAME}"])
    assert fetch_rows(catalogue, "SELECT verdict, note FROM verdicts WHERE name = %s", UNSAFE_NAME) == [
        ("interesting", UNSAFE_NAME)
    ]
    page.reload()
    expect(page.locator("h1")).to_have_attribute("data-verdict", "interesting")

    assert get_card_names(page) == catalogue.similar(UNSAFE_NAME, 8)["name"].tolist()
    nearest_name = get_card_names(page)[0]
    page.locator(".card").first.click()
    expect(page.locator("h1")).to_have_text(nearest_name)
    page.get_by_role("link", name="dr1").click()
    expect(page).to_have_url(re.compile("/r/dr1/source"))
    expect(page.locator("h1")).to_have_text(nearest_name)
    assert page.locator("#verdict-form").count() == 0


def test_keyboard_shortcuts_record_verdicts_in_gallery(page, web_server):
    page.get_by_role("link", name="kids image").click()
    page.wait_for_url("**modality=image")
    first, second, third = get_card_names(page)[:3]
    page.keyboard.type("tarc\nia")  # set the tag "arc"; mark the first interesting and the second an artefact
    expect(page.locator(".card").nth(1)).to_have_attribute("data-verdict", "artefact")
    page.keyboard.type("ku")  # go back to the second, and undo
    expect(page.locator(".card").nth(1)).to_have_attribute("data-verdict", "")
    assert fetch_rows(web_server.catalogue, "SELECT name, tag FROM verdicts WHERE survey = 'kids'") == [
        (first, "arc")
    ]
    page.select_option("[name=order]", "proposed")
    page.get_by_role("button", name="Show").click()
    page.wait_for_url("**order=proposed")
    assert get_card_names(page) == web_server.catalogue.propose(48, modality="image")["name"].tolist()
    assert {first, second, third} - set(get_card_names(page)) == {first}


@pytest.mark.parametrize(
    ("link_text", "relation"), [("Map", "maps WHERE space = 'spectrum_residual'"), ("BPT", "bpt")]
)
def test_scatter_plot_supports_colouring_lasso_and_click(page, web_server, link_text, relation):
    page.get_by_role("link", name=link_text, exact=True).click()
    markers = page.locator("#scatter-plot .point")
    expect(markers).to_have_count(fetch_value(web_server.catalogue, f"SELECT count(*) FROM {relation}"))
    page.select_option("[name=colour]", "z")
    expect(page.locator(".cbtitle")).to_have_text("z")
    assert "colour=z" in page.url
    box = page.locator("#scatter-plot .nsewdrag").bounding_box()
    corners = [
        (box["x"] + box["width"] * x, box["y"] + box["height"] * y)
        for x, y in ((0.01, 0.1), (0.6, 0.1), (0.6, 0.9), (0.01, 0.9))
    ]
    page.mouse.move(*corners[0])
    page.mouse.down()
    for corner in corners[1:]:
        page.mouse.move(*corner, steps=5)
    page.mouse.up()
    expect(page.locator("#selection-summary")).to_contain_text(re.compile(r"^[1-9]\d* selected"))
    assert 0 < len(get_card_names(page)) < markers.count()
    markers.last.hover(force=True)
    hovered_name = page.locator(".hovertext tspan").first.text_content()
    markers.last.click(force=True)
    expect(page.locator("h1")).to_have_text(hovered_name)


def test_sql_page_runs_examples_and_downloads_result(page, web_server):
    page.get_by_role("link", name="SQL").click()
    for title in reversed(page.locator(".tabs a").all_text_contents()):
        page.get_by_role("link", name=title, exact=True).click()
        expect(page.locator("#result th").first).to_be_visible()
    assert UNSAFE_NAME in page.locator("#result td").all_text_contents()
    with page.expect_download() as download:
        page.get_by_role("link", name="csv").click()
    assert len(download.value.path().read_text().splitlines()) == 31
    page.fill("textarea", "DELETE FROM sources")
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_role("alert")).to_have_text("Only SELECT is allowed.")


def test_unidentified_owner_logs_in_with_token_link(page, web_server, monkeypatch):
    monkeypatch.setenv("ODDSKY_TOKEN", "secret")
    page.set_extra_http_headers({"X-Forwarded-For": "127.0.0.1"})  # the account behind a proxy is unknown
    with start_web_server(web_server.catalogue) as private_server:
        page.goto(private_server.address)
        expect(page.get_by_role("alert")).to_contain_text("needs the access token")
        page.goto(f"{private_server.address}/#token=secret")
        expect(page.locator(".card")).to_have_count(48)


def test_shared_server_records_verdicts_only_with_token(page, web_server):
    with start_web_server(web_server.catalogue, "--allow-host=odd.example") as shared_server:
        page.goto(f"{shared_server.address}/r/live/outliers?offset=100")
        page.fill("[name=author]", "a guest")
        page.get_by_role("button", name="ordinary").click()
        expect(page.get_by_role("alert")).to_contain_text("needs the access token")
        page.goto(f"{shared_server.address}/#token={shared_server.token}")
        expect(page).not_to_have_url(re.compile("token"))
        page.get_by_role("button", name="ordinary").click()
        expect(page.locator(".card").first).to_have_attribute("data-verdict", "ordinary")
        assert shared_server.token not in page.url
    assert fetch_value(web_server.catalogue, "SELECT count(*) FROM verdicts WHERE author = 'a guest'") == 1
