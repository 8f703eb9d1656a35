"""Print this Python's variables as JSON, as its .pth files have left them."""

import json
import os

if __name__ == "__main__":
    print("\n" + json.dumps(dict(os.environ)))  # a .pth file may have printed before this
