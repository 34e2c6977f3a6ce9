"""The settings with which Sphinx builds the manual. `make docs` runs it."""

from hud import __version__

project = "hud"
release = __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "scripts.manual"]

myst_heading_anchors = 4
highlight_language = "text"
smartquotes = False  # It would turn the two hyphens of a flag into a dash.

default_role = "code"  # Docstrings quote code as Markdown does.
autodoc_typehints_format = "short"
autodoc_preserve_defaults = True
autodoc_mock_imports = ["accelerate", "datasets", "torch", "transformers", "trl"]
napoleon_use_ivar = True
suppress_warnings = ["ref.python"]  # The builtin `type` has the name of several fields.
python_use_unqualified_type_names = True
maximum_signature_line_length = 90
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"hud {release}"
html_show_copyright = False
html_show_sourcelink = False
html_copy_source = False
