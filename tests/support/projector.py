"""Read a run's embeddings and graph with TensorBoard's own plugin and messages."""

import io
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import PIL.Image
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.plugins.projector.projector_plugin import ProjectorPlugin
from werkzeug.test import Client

from .events import Run


class Projector:
    """What the Projector's page is served. ``embeddings`` has each one's settings by name."""

    def __init__(self, folder):
        provider = SimpleNamespace(list_runs=lambda *_, **__: [])
        plugin = ProjectorPlugin(SimpleNamespace(data_provider=provider, logdir=str(folder)))
        self._routes = plugin.get_plugin_apps()
        listed = json.loads(self._get("/info"))["embeddings"]
        self.embeddings = {each["tensorName"]: each for each in listed}
        assert len(self.embeddings) == len(listed)

    def points(self, name):
        values = np.frombuffer(self._get("/tensor", name=name), np.float32)
        return values.reshape(self.embeddings[name]["tensorShape"])

    def labels(self, name):
        """As the page reads them: it skips blank lines."""
        lines = self._get("/metadata", name=name).decode().split("\n")
        return [line for line in lines if line.strip()]

    def thumbnail(self, name, number):
        sprite = np.asarray(PIL.Image.open(io.BytesIO(self._get("/sprite_image", name=name))))
        side = self.embeddings[name]["sprite"]["singleImageDim"][0]
        top, left = (side * place for place in divmod(number, sprite.shape[1] // side))
        return sprite[top : top + side, left : left + side]

    def _get(self, route, **query):
        reply = Client(self._routes[route]).get(query_string={"run": ".", **query})
        assert reply.status_code == 200, reply.data
        return reply.data


def edges(folder):
    """Each node of the run's graph, and the nodes that feed it."""
    nodes = Run(folder).events.Graph().node
    found = {node.name: [name.partition(":")[0] for name in node.input] for node in nodes}
    assert len(found) == len(nodes)
    assert {name for inputs in found.values() for name in inputs} <= found.keys()
    return found


def graphs_written(folder):
    files = map(LegacyEventFileLoader, map(str, Path(folder).glob("events*")))
    return sum(event.HasField("graph_def") for file in files for event in file.Load())
