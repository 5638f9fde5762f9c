"""A loopback mock of the archives: GAMA's query form, TAP, DataLink and SODA, with failure injection."""

import io
import itertools
import math
import re
import sqlite3
import threading
import time
import warnings
from collections import Counter
from dataclasses import dataclass
from html import escape
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

import numpy as np
from astropy.coordinates import SkyCoord, angular_separation
from astropy.io import fits
from astropy.nddata import Cutout2D
from astropy.table import MaskedColumn, Table
from astropy.wcs import WCS

# "timeout" and "429" each delay the client by a second.
SLOW_FAILURES = ("timeout", "429")
# "truncate" sends two thirds of the body with no Content-Length; "interrupt" sends the full length's header.
FAST_FAILURES = ("disconnect", "500", "html", "empty", "truncate", "interrupt")
TIMEOUT_DELAY_SECONDS = 1.5
UNLIMITED_ROWS = 10**9
PIXEL_SCALE_ARCSEC = 0.2

JOB_XML = """<uws:job xmlns:uws="http://www.ivoa.net/xml/UWS/v1.0" xmlns:xlink="http://www.w3.org/1999/xlink">
<uws:jobId>{id}</uws:jobId><uws:phase>{phase}</uws:phase>
<uws:results><uws:result id="result" xlink:href="{url}/results/result"/></uws:results>{error}</uws:job>"""
JOB_ERROR_XML = '<uws:errorSummary type="fatal"><uws:message>{}</uws:message></uws:errorSummary>'
CAPABILITIES_XML = """<vosi:capabilities xmlns:vosi="http://www.ivoa.net/xml/VOSICapabilities/v1.0"
 xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xmlns:tr="http://www.ivoa.net/xml/TAPRegExt/v1.0">
<capability standardID="ivo://ivoa.net/std/TAP" xsi:type="tr:TableAccess">
<language><name>ADQL</name><version>2.0</version></language><outputFormat><mime>text/xml</mime></outputFormat>
<outputLimit><hard unit="row">2000000</hard></outputLimit></capability></vosi:capabilities>"""
VOTABLE_XML = '<VOTABLE version="1.3" xmlns="http://www.ivoa.net/xml/VOTable/v1.3">{}</VOTABLE>'
QUERY_ERROR_XML = '<RESOURCE type="results"><INFO name="QUERY_STATUS" value="ERROR">{}</INFO></RESOURCE>'
OVERFLOW_XML = '<INFO name="QUERY_STATUS" value="OVERFLOW"/>'
LINKS_XML = """<RESOURCE type="results"><TABLE><FIELD name="ID" datatype="char" arraysize="*"/>
<DATA><TABLEDATA><TR><TD>x</TD></TR></TABLEDATA></DATA></TABLE></RESOURCE>"""
SODA_XML = """<RESOURCE ID="soda" type="meta" utype="adhoc:service">
<PARAM name="accessURL" datatype="char" arraysize="*" value="{}/soda"/>
<PARAM name="standardID" datatype="char" arraysize="*" value="ivo://ivoa.net/std/SODA#sync-1.0"/>
</RESOURCE>"""


class Response(NamedTuple):
    body: bytes | str = b""
    status: int = HTTPStatus.OK
    location: str | None = None


class LoggedRequest(NamedTuple):
    path: str
    time: float


@dataclass
class TapJob:
    parameters: dict[str, str]
    phase: str = "PENDING"
    error_xml: str = ""
    response: Response | None = None


FAILURE_RESPONSES = {
    "429": Response("Slow down", HTTPStatus.TOO_MANY_REQUESTS),
    "500": Response("<html><h1>Disk failure</h1></html>", HTTPStatus.INTERNAL_SERVER_ERROR),
    "html": Response("<html><body>Please log in</body></html>"),
    "empty": Response(),
}


class MockArchive(ThreadingHTTPServer):
    """Serves files, and runs queries in SQLite.

    Attributes:
        choose_failure: Called with a request's path and the number of earlier identical requests.
            Returns one of SLOW_FAILURES or FAST_FAILURES, or None.
        row_limit: Silently truncates every result.
        row_count_offset: Is added to the result of every count query.
        has_soda: Whether DataLink responses offer a SODA service.
        datalink_body: Replaces the DataLink response, if set.
        files: The content (bytes or a Path) of each URL path or SODA dataset.
        request_log: Every request since the last reset.
        range_offsets: The first byte of each Range request.
    """

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.database = sqlite3.connect(":memory:", check_same_thread=False)
        for schema in ("safcat", "ivoa", "TAP_SCHEMA"):
            self.database.execute(f"ATTACH ':memory:' AS {schema}")
        self.database.create_function("is_in_circle", 5, _is_in_circle)
        self.lock = threading.Lock()
        self.id_counter = itertools.count()
        self.files = {}
        self.jobs = {}
        self.datalink_body = None
        self.reset_state()

    def reset_state(self):
        """Disable the injected failures, and clear the request log."""
        self.choose_failure = lambda path, repeat_count: None
        self.row_limit = UNLIMITED_ROWS
        self.row_count_offset = 0
        self.has_soda = True
        self.request_log = []
        self.request_counts = Counter()
        self.range_offsets = []

    def handle_error(self, request, client_address):
        """Ignore errors, because the tests' clients disconnect on purpose."""

    def add_table(self, name, table):
        columns = ", ".join(f'"{column}"' for column in table.colnames)
        self.database.execute(f"CREATE TABLE {name} ({columns})")
        rows = zip(*(table[column].tolist() for column in table.colnames), strict=True)
        self.database.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(table.colnames))})", rows)

    def find_requested_paths(self, pattern):
        return [request.path for request in self.request_log if re.search(pattern, request.path)]

    def run_query(self, query, max_rows):
        """Return the result, with column types inferred from its values, and whether it is truncated."""
        with self.lock:
            cursor = self.database.execute(query)
            rows = cursor.fetchall()
        if "COUNT(*)" in query:
            [(row_count,)] = rows
            rows = [(row_count + self.row_count_offset,)]
        max_rows = min(max_rows, self.row_limit)
        table = Table()
        for index, (name, *_) in enumerate(cursor.description):
            values = [row[index] for row in rows[:max_rows]]
            fill_value = next((type(value)() for value in values if value is not None), 0.0)
            filled_values = [fill_value if value is None else value for value in values]
            table[name] = MaskedColumn(filled_values, mask=[value is None for value in values])
        return table, len(rows) > max_rows

    def dispatch_request(self, method, path, parameters):
        if match := re.fullmatch(r"/(dr\d)/query/", path):
            return self.handle_gama_query(match[1], parameters["query"])
        if path.endswith("/capabilities"):
            return Response(CAPABILITIES_XML)
        if path.endswith("/sync"):
            return self.handle_tap_query(parameters)
        if path.endswith("/async"):
            job_path = f"{path}/{next(self.id_counter)}"
            self.jobs[job_path] = TapJob(parameters)
            return Response(status=HTTPStatus.SEE_OTHER, location=self.url + job_path)
        if match := re.fullmatch(r"(.*/async/\d+)(.*)", path):
            return self.handle_job_request(method, *match.groups())
        if path == "/links":
            soda_xml = SODA_XML.format(self.url) if self.has_soda else ""
            return Response(self.datalink_body or VOTABLE_XML.format(LINKS_XML + soda_xml))
        if path == "/soda":
            return self.handle_soda_request(parameters)
        content = self.files.get(path)
        if content is None:
            return Response("<html><body>No such file</body></html>", HTTPStatus.NOT_FOUND)
        return Response(content if isinstance(content, bytes) else content.read_bytes())

    def handle_gama_query(self, release, query):
        page_start = f'<html><!-- START -->Your query:<br><span class="query">{escape(query)}</span>'
        try:
            if re.search(r"(?<![.`\w])DEC\b", query):
                raise sqlite3.Error("You have an error in your SQL syntax near 'DEC'")
            # DR4's form reportedly truncates a query at "<".
            table, _ = self.run_query(query.partition("<")[0] if release == "dr4" else query, UNLIMITED_ROWS)
        except sqlite3.Error as error:
            return Response(f"{page_start}<p>MySQL error: {escape(str(error))}</p></html>")
        if "Z" in table.colnames:
            table["Z"] = table["Z"].astype(np.float32)
        buffer = io.BytesIO()
        table.write(buffer, format="fits")
        file_name = f"GAMA_{next(self.id_counter)}.fits"
        self.files[f"/{release}/tmp/{file_name}"] = buffer.getvalue()
        link = f'Download the result file: <a href="../tmp/{file_name}">{file_name}</a>'
        return Response(f"{page_start}<br>resulted in {len(table)} records.<p>{link}</p></html>")

    def handle_tap_query(self, parameters):
        contains_pattern = r"CONTAINS\(POINT\('\w*', ([^)]*)\), CIRCLE\('\w*', ([^)]*)\)\)"
        query = re.sub(contains_pattern, r"is_in_circle(\1, \2)", parameters["QUERY"])
        query = re.sub(r"^SELECT TOP (\d+) (.*)", r"SELECT \2 LIMIT \1", query)
        try:
            table, is_truncated = self.run_query(query, int(parameters["MAXREC"]))
        except sqlite3.Error as error:
            error_xml = QUERY_ERROR_XML.format(escape(str(error)))
            return Response(VOTABLE_XML.format(error_xml), HTTPStatus.BAD_REQUEST)
        buffer = io.BytesIO()
        with warnings.catch_warnings(action="ignore"):
            table.write(buffer, format="votable")
        status_xml = OVERFLOW_XML if is_truncated else ""
        return Response(buffer.getvalue().decode().replace("</RESOURCE>", status_xml + "</RESOURCE>"))

    def handle_job_request(self, method, job_path, subpath):
        job, job_url = self.jobs[job_path], self.url + job_path
        if subpath == "/phase":
            job.response = self.handle_tap_query(job.parameters)
            job.phase = "COMPLETED" if job.response.status == HTTPStatus.OK else "ERROR"
            if error_match := re.search('value="ERROR">(.*)</INFO>', job.response.body):
                job.error_xml = JOB_ERROR_XML.format(error_match[1])
            return Response(status=HTTPStatus.SEE_OTHER, location=job_url)
        if subpath:
            return job.response
        if method == "GET":
            return Response(JOB_XML.format(id=job_path, url=job_url, phase=job.phase, error=job.error_xml))
        return Response()

    def handle_soda_request(self, parameters):
        ra, dec, radius_degrees = map(float, parameters["CIRCLE"].split())
        side_pixels = math.ceil(2 * radius_degrees * 3600 / PIXEL_SCALE_ARCSEC)
        buffer = io.BytesIO()
        with fits.open(self.files[parameters["ID"]]) as hdus:
            header = hdus[0].header.copy()
            cutout = Cutout2D(hdus[0].data, SkyCoord(ra, dec, unit="deg"), side_pixels, WCS(header))
            header["CRPIX1"], header["CRPIX2"] = cutout.wcs.wcs.crpix
            fits.writeto(buffer, cutout.data, header)
        return Response(buffer.getvalue())


class RequestHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        archive, url = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        parameters = dict(parse_qsl(url.query) + parse_qsl(body))
        request_key = (url.path, url.query, body)
        with archive.lock:
            archive.request_log.append(LoggedRequest(url.path, time.monotonic()))
            failure = archive.choose_failure(url.path, archive.request_counts[request_key])
            archive.request_counts[request_key] += 1
        if failure == "timeout":
            time.sleep(TIMEOUT_DELAY_SECONDS)
        elif failure in FAILURE_RESPONSES:
            self.write_response(FAILURE_RESPONSES[failure], failure)
        elif failure != "disconnect":
            self.write_response(archive.dispatch_request(self.command, url.path, parameters), failure)

    do_POST = do_DELETE = do_GET  # noqa: N815

    def write_response(self, response, failure):
        content = response.body.encode() if isinstance(response.body, str) else response.body
        range_match = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        if response.status == HTTPStatus.OK and range_match:
            offset = int(range_match[1])
            self.server.range_offsets.append(offset)
            content, response = content[offset:], Response(status=HTTPStatus.PARTIAL_CONTENT)
        self.send_response(response.status)
        if response.location:
            self.send_header("Location", response.location)
        if failure != "truncate":
            self.send_header("Content-Length", str(len(content)))
        if failure == "429":
            self.send_header("Retry-After", "1")
        self.end_headers()
        if failure in ("truncate", "interrupt"):
            content = content[: len(content) * 2 // 3]
        self.wfile.write(content)


def _is_in_circle(ra, dec, centre_ra, centre_dec, radius_degrees):
    if abs(dec - centre_dec) > radius_degrees:
        return False
    separation = angular_separation(*map(math.radians, (ra, dec, centre_ra, centre_dec)))
    return math.degrees(separation) <= radius_degrees
