"""Tests run side by side on tiny tensors, so each keeps to one thread, as do its subprocesses."""

import os

for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ[variable] = "1"
