"""The front end for notebooks: the ipywidgets explorer and the cell magic."""
