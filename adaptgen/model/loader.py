"""Running a model file and finding its Model."""

import contextlib
import difflib
import os
import runpy
import sys
import traceback
from pathlib import Path

from adaptgen.catalogue import shipped_models
from adaptgen.errors import AdaptgenError, ModelError, Place
from adaptgen.files import written_by_adaptgen
from adaptgen.limits import EXPRESSION_DEPTH
from adaptgen.model.model import Model

ModelLike = Model | str | os.PathLike[str]


def load(model: ModelLike) -> Model:
    """The Model that a file builds. `model` is a path, or the name of a model that ships with adaptgen.

    A model file is Python, and runs with your rights.
    """
    if isinstance(model, Model):
        return model
    shipped = shipped_models()
    path = os.fspath(model)
    if not os.path.isfile(path):
        if path not in shipped:
            near = difflib.get_close_matches(path, [*shipped, *map(str, Path(path).parent.glob("*.py"))], 1, 0.7)
            remedy = f"did you mean {near[0]}?" if near else f"give a path, or one of: {', '.join(shipped)}"
            raise AdaptgenError(f"there is no model file {path}", remedy)
        path = str(shipped[path])
    if written_by_adaptgen(Path(path)):
        raise AdaptgenError(f"{path} is adaptgen's output, not a model", "give the Python file that calls ag.Model")
    variables = _run(path)
    models = list({id(value): value for value in variables.values() if isinstance(value, Model)}.values())
    if len(models) != 1:
        raise ModelError(
            f"the file builds {len(models)} models at its top level, and must build one",
            'write m = ag.Model("name", dt=0.001) once, outside any function or __main__ block',
            models[1].place if models else Place(path, 1),
        )
    models[0].description = str(variables.get("__doc__") or "").strip().partition("\n")[0]
    return models[0]


def _run(path: str) -> dict[str, object]:
    # Last on the path, so that helpers beside the model are found but hide no library.
    folder = os.path.dirname(os.path.abspath(path))
    sys.path.append(folder)
    imported = set(sys.modules)
    try:
        # Standard output belongs to the command, whose JSON a stray print would spoil.
        with contextlib.redirect_stdout(sys.stderr):
            return runpy.run_path(path, run_name="adaptgen_model")
    except AdaptgenError:
        raise
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        place, cause = Place(path, frames[-1].lineno or 1 if frames else 1), str(error).strip()
        if isinstance(error, SyntaxError):
            place, cause = Place(error.filename or path, error.lineno or 1), error.msg
        raise ModelError(f"{type(error).__name__}: {cause}", _remedy(error), place) from error
    finally:
        if folder in sys.path:
            sys.path.remove(folder)
        _forget_helpers(sys.modules.keys() - imported, Path(folder))


def _forget_helpers(modules: set[str], folder: Path) -> None:
    """Another model may have a helper of the same name, and this one's may be edited."""
    helpers = set()
    for name in modules:
        spec = getattr(sys.modules[name], "__spec__", None)
        places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec and "." not in name else []
        if any(Path(place).parent == folder for place in places):
            helpers.add(name)
    for name in modules:
        if name.partition(".")[0] in helpers:
            del sys.modules[name]


def _remedy(error: BaseException) -> str:
    if type(error).__name__ == "ShapeError":
        return "the shapes do not match; a vector of size n is an n by 1 Matrix, and a.dot(b) is a scalar"
    if "truth value of" in str(error):
        return "Python's if, max and min cannot compare symbols; use sp.Piecewise, sp.Max and sp.Min"
    if "convert expression to float" in str(error) or "ufunc" in str(error):
        return "math and numpy functions cannot take symbols; use sympy's, such as sp.sin"
    if "unsupported operand" in str(error) and "Matrix" in str(error):
        return "the shapes do not match; write a list as sp.Matrix(...), and a scalar c as c * sp.ones(n, 1)"
    if "for ^" in str(error):
        return "write a power as x**2"
    if "'Symbol' object is not callable" in str(error):
        return "write a product with *, and a signal as x, not x(t)"
    if isinstance(error, SyntaxError) and ("codec can't decode" in error.msg or "null bytes" in error.msg):
        return "a model file is Python text; save it as UTF-8"
    if isinstance(error, SyntaxError) and "character" in error.msg:
        return "type it again: text pasted from a document has quotes, dashes and spaces that Python does not read"
    if isinstance(error, RecursionError):
        return f"an expression may be nested at most {EXPRESSION_DEPTH} deep; or else a function calls itself for ever"
    if isinstance(error, ModuleNotFoundError):
        return "install that package, or put the module beside the model file"
    if isinstance(error, AttributeError) and isinstance(error.obj, Model):
        near = difflib.get_close_matches(error.name or "", dir(Model), 1)
        return f"did you mean {near[0]}?" if near else "help(ag.Model) lists the declarations"
    if isinstance(error, TypeError) and "argument" in str(error):
        return "check the arguments of this call; help(ag.Model) lists those of the declarations"
    if isinstance(error, NameError):
        return "declare or import that name before this line"
    return "a model file is ordinary Python; correct this line"
