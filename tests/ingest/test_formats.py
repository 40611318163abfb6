import pkgutil
from importlib import import_module

from aco.ingest import readers
from aco.ingest.formats import formats


def test_the_registry_has_every_reader_s_formats_once():
    modules = pkgutil.walk_packages(readers.__path__, f"{readers.__name__}.")
    declared = [
        format.name
        for module in modules
        for format in getattr(import_module(module.name), "FORMATS", [])
    ]
    assert sorted(format.name for format in formats()) == sorted(set(declared))
