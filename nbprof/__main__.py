import sys

from nbprof.cli import main

sys.exit(main())
