"""Makes Megatron-Bridge import only the models that a job uses. Many others need CUDA-only packages."""

import ast
import importlib
import sys
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import resolve_name

from absent_packages import stand_in

LAZY = ("megatron.bridge.models", "megatron.bridge.recipes", "megatron.bridge.diffusion")


class LazyPackage(SourceFileLoader):
    """Loads a name that `__init__.py` imports only when it is asked for."""

    def exec_module(self, package):
        origins = {
            alias.asname or alias.name: (resolve_name("." * line.level + line.module, self.name), alias.name)
            for line in ast.parse(self.get_source(self.name)).body
            if isinstance(line, ast.ImportFrom)
            for alias in line.names
        }

        def find(name):
            if name not in origins:
                raise AttributeError(name)
            module, attribute = origins[name]
            return getattr(importlib.import_module(module), attribute)

        package.__getattr__ = find


class LazyFinder:
    def find_spec(self, name, path=None, target=None):
        if name == "megatron.bridge" or name.startswith(LAZY):
            spec = PathFinder.find_spec(name, path)
            if spec and spec.origin and spec.submodule_search_locations:
                spec.loader = LazyPackage(name, spec.origin)
            return spec
        return None


sys.meta_path.insert(0, LazyFinder())
stand_in("megatron.bridge", "datasets", "torchvision", "transformer_engine", "webdataset")
stand_in("megatron.bridge", "modelopt", get_tensor_shapes_adjust_fn_for_distillation=lambda *args, **kw: None)
