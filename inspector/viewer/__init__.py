"""The browser code: its sources in `src`, and the bundle that `npm run build` makes in `dist`."""
