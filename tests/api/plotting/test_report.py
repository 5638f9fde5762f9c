"""The HTML file that `oddsky report` writes."""

import base64
import html
import io
import re

from matplotlib.image import imread

from oddsky.api.plotting.report import REPORT_SECTIONS

UNSAFE_NAME_PREFIX = r"../<script>$\x$"  # a path, HTML and invalid mathtext


def test_report_embeds_every_section_and_escapes_source_names(trained_catalogue, tmp_path):
    trained_catalogue.connection.execute("UPDATE store.source SET name = %s || name", [UNSAFE_NAME_PREFIX])
    page = trained_catalogue.report(tmp_path / "report.html").read_text()

    headings = re.findall(r'<h3.*?>(.*)</h3>\s*<p class="caption">(.*)</p>', page)
    captions = {html.unescape(title): html.unescape(caption) for title, caption in headings}
    assert captions == {section.title: section.caption for section in REPORT_SECTIONS}
    assert page.count('alt="Losses"') == 2  # the spectrum and image autoencoders

    urls = re.findall(r'(?:src|href)="([^#].*?)"', page)
    assert len(urls) >= len(REPORT_SECTIONS)
    for url in urls:
        png = base64.b64decode(url.removeprefix("data:image/png;base64,"))
        assert imread(io.BytesIO(png)).std() > 0
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
