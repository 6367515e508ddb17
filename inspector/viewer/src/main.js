/** The bundle's entry: it serves as an anywidget module, and starts itself in a page of its own. */
import { pageElement } from "./dom.js";
import { mount } from "./mount.js";
import { render } from "./widget.js";

export default { render };

const page = pageElement();
if (page?.dataset.payload) mount(page, page.dataset.payload);
