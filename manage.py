#!/usr/bin/env python
from pertinent.cli import main

if __name__ == "__main__":
    main()
