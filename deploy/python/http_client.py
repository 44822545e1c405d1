"""Ask `paddlekit serve` for a prediction, with only the standard library.

python http_client.py http://127.0.0.1:8000 IMAGE
"""

import json
import os
import sys
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any


def predict(server: str, image: Path, api_key: str = "") -> list[dict[str, Any]]:
    headers = {"Content-Type": "application/octet-stream", "X-API-Key": api_key}
    request = urllib.request.Request(f"{server.rstrip('/')}/predict", image.read_bytes(), headers)
    try:
        with urllib.request.urlopen(request, timeout=60) as response:
            return json.load(response)["predictions"]
    except urllib.error.HTTPError as error:
        raise RuntimeError(f"{error.code}: {error.read().decode(errors='replace')}") from None


if __name__ == "__main__":
    found = predict(sys.argv[1], Path(sys.argv[2]), os.environ.get("PADDLEKIT_API_KEY", ""))
    print(json.dumps(found))
