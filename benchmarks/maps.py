"""t-SNE of 5,000 simulated spectra's forest vectors, compared with openTSNE and scikit-learn."""

import time

import numpy as np
import openTSNE
from sklearn.manifold import TSNE, trustworthiness

from benchmarks.harness import Workspace, print_result
from oddsky.detectors.algorithms.tsne import LANDMARK_COUNT, TsneMap


def run_benchmark(workspace: Workspace) -> None:
    """Fit the same vectors with each implementation's default settings, on all cores."""
    with workspace.create_catalogue("maps") as catalogue:
        catalogue.ingest_gama(workspace.simulation.directory / "gama")
        catalogue.detect("spectrum_urf")
        table = catalogue.sql("SELECT embedding FROM latents ORDER BY md5(name) LIMIT %s", [LANDMARK_COUNT])
    vectors = np.array(table["embedding"])
    for name, embed in {
        "oddsky": lambda: TsneMap.fit(vectors).transform(vectors),
        "openTSNE": lambda: openTSNE.TSNE(n_jobs=-1, random_state=0).fit(vectors),
        "scikit-learn": lambda: TSNE(n_jobs=-1, random_state=0).fit_transform(vectors),
    }.items():
        started_at = time.perf_counter()
        positions = np.asarray(embed())
        elapsed_seconds = time.perf_counter() - started_at
        quality = trustworthiness(vectors, positions, n_neighbors=10)
        print_result(
            f"{name}: time; trustworthiness at 10 neighbours", f"{elapsed_seconds:.1f} s; {quality:.4f}"
        )
