"""Exits with one line unless there is a GPU, so that `make gpu-check` cannot pass by skipping."""

import sys

from hcol.errors import UnavailableError
from hcol.kernels.device import require_device


def main():
    try:
        # CuPy answers sooner than torch can be imported.
        require_device("cuda")
        from hcol.learn.devices import torch_device

        torch_device("cuda")
    except UnavailableError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
