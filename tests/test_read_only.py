import os
import subprocess
import sys

PROGRAM = """
import sys, numpy, mediastorm
import mediastorm.features.mpeg7.pixels, mediastorm.shed.algorithm.greedy, mediastorm.shed.algorithm.markov
points = mediastorm.open(sys.argv[1]).collection("points")
points.add(numpy.eye(3, dtype="uint8"), ["a", "b", "c"])
print(*points.search([0, 1, 0], k=1).ids[0])
"""


def test_it_works_where_numba_has_no_folder_for_its_cache(tmp_path):
    # Permissions do not stop root, so numba is left only the user's folder, under a path that cannot be one.
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), os.devnull)
    variables = os.environ | nowhere | {"NUMBA_CACHE_LOCATOR_CLASSES": "UserWideCacheLocator"}
    ran = subprocess.run([sys.executable, "-c", PROGRAM, tmp_path], env=variables, capture_output=True, text=True)
    assert ran.stdout == "b\n", ran.stderr
