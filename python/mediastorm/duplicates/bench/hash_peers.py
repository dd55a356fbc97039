"""PDQ and pHash of image files. It runs in the peers' environment, and so imports nothing of ours.

hash_peers.py LIST OUT: LIST is a JSON list of paths. OUT gets their bits, (files, orientations, bits) for each hash.
"""

import json
import sys
from pathlib import Path

import imagehash
import numpy as np
import pdqhash
from PIL import Image


def main(listing: str, out: str) -> None:
    pdq, phash = [], []
    for path in json.loads(Path(listing).read_text()):
        image = Image.open(path).convert("RGB")
        pdq.append(pdqhash.compute_dihedral(np.asarray(image))[0])  # the first is of the image as it is
        phash.append([imagehash.phash(image).hash.ravel()])
    np.savez(out, PDQ=np.array(pdq, bool), pHash=np.array(phash, bool))


if __name__ == "__main__":
    main(*sys.argv[1:])
