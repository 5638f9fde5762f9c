"""Time and memory to verify, export, import and back up a release, at a tenth of the papers' sizes."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Workspace, measure_command_usage, print_result
from benchmarks.scale import open_released_catalogue


def run_benchmark(workspace: Workspace) -> None:
    """Measure each command from start to exit in `workspace`."""
    with (
        open_released_catalogue(workspace, "tenth") as source,
        workspace.create_catalogue("target") as target,
        TemporaryDirectory(dir=workspace.directory) as output_directory,
    ):
        tables_path, pixels_path, backup_path = (
            Path(output_directory, name) for name in ("tables", "pixels", "backup")
        )
        for label, (catalogue, arguments) in {
            "release verify": (source, ["release", "verify", "dr1"]),
            "release diff": (source, ["release", "diff", "dr1", "live"]),
            "release export": (source, ["release", "export", "dr1", tables_path]),
            "release import": (target, ["release", "import", tables_path]),
            "release export --pixels": (source, ["release", "export", "dr1", pixels_path, "--pixels"]),
            "release import, with pixels": (target, ["release", "import", pixels_path, "--name", "pixels"]),
            "db backup": (source, ["db", "backup", backup_path]),
            "db restore": (target, ["db", "restore", backup_path, "--overwrite"]),
        }.items():
            print_result(label, str(measure_command_usage(catalogue, *arguments)))
    workspace.server.drop_database("target")
