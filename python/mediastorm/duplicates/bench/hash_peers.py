"""PDQ hashes of image files. It runs in the peers' environment, and so imports nothing of ours.

hash_peers.py LIST OUT: LIST is a JSON list of paths. OUT gets their bits, as (files, orientations, bits).
"""

import json
import sys
from pathlib import Path

import numpy as np
import pdqhash
from PIL import Image


def main(listing: str, out: str) -> None:
    images = (np.asarray(Image.open(path).convert("RGB")) for path in json.loads(Path(listing).read_text()))
    np.save(out, np.array([pdqhash.compute_dihedral(image)[0] for image in images], bool))  # the first is as it is


if __name__ == "__main__":
    main(*sys.argv[1:])
