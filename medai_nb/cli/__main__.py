import sys

from medai_nb.cli.main import main

sys.exit(main())
