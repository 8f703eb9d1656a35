"""The flags and routes of ComfyUI's main.py that gfxsmith uses. STAND_IN_FAULT spoils it."""

import argparse
import io
import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import torchvision
from PIL import Image, ImageFilter, ImageOps
from vendored import RELEASE

FAULT = os.environ.get("STAND_IN_FAULT")
NODES = {
    "EmptyImage": lambda width, height, batch_size, color: Image.new(
        "RGB", (width, height), f"#{color:06x}"
    ),
    "ImageInvert": lambda image: image if FAULT == "wrong" else ImageOps.invert(image),
    "ImageBlur": lambda image, blur_radius, sigma: image.filter(ImageFilter.BoxBlur(blur_radius)),
    "SaveImage": lambda images, filename_prefix: images,
}
made = {}


class Handler(BaseHTTPRequestHandler):
    def answer(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def do_POST(self):
        graph = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["prompt"]
        for key, node in graph.items():
            given = {k: made[v[0]] if isinstance(v, list) else v for k, v in node["inputs"].items()}
            made[key] = NODES[node["class_type"]](**given)
        self.answer({"prompt_id": "job"})

    def do_GET(self):
        if self.path == "/system_stats":
            self.answer({"devices": [{"type": "cpu"}]})
        elif self.path == "/history/job":
            self.answer({"job": {"outputs": {max(made): {"images": [{"filename": "a.png"}]}}}})
        elif self.path == "/view?filename=a.png":
            made[max(made)].save(picture := io.BytesIO(), "PNG")
            self.answer(picture.getvalue())


parser = argparse.ArgumentParser()
parser.add_argument("--base-directory", type=Path)
parser.add_argument("--database-url")
parser.add_argument("--port", type=int)
parser.add_argument("--cpu", action="store_true")
parser.add_argument("--quick-test-for-ci", action="store_true")
args = parser.parse_args()
Path(args.database_url.removeprefix("sqlite:///")).touch()
nodes = sorted(path.name for path in (args.base_directory / "custom_nodes").iterdir())
if FAULT == "dies":
    sys.exit("ImportError: no luck")
if args.quick_test_for_ci:
    print(RELEASE, torchvision.VERSION, *nodes)
else:
    HTTPServer(("127.0.0.1", args.port), Handler).serve_forever()
