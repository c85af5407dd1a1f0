import os
from pathlib import Path

# Tests start other Python processes, which must import this same package.
os.environ["PYTHONPATH"] = str(Path(__file__).parent.parent)
