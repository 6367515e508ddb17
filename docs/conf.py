project = "autograd-inspector"
extensions = ["myst_nb"]
myst_heading_anchors = 3
nb_execution_mode = "auto"
nb_execution_raise_on_error = True
nb_execution_timeout = 300
html_theme = "furo"
html_title = project
