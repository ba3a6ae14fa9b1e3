// The logo and the icons, as inline SVG.
import { html } from "../lib/ui.js";

export const LOGO = new URL("../logo.svg", import.meta.url).href;

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5z";
const ICONS = {
  alarm: "M8 2 14.5 13.5h-13zM8 6.5v3M8 11.5v.01",
  ban: `${RING}M3.6 3.6l8.8 8.8`,
  check: "M3 8.5l3.25 3.25L13 4.75",
  clock: `${RING}M8 4.75V8l2.25 1.5`,
  copy: "M5.5 5.5h8v8h-8zM10.5 3v-.5h-8v8H3",
  cross: `${RING}M5.75 5.75l4.5 4.5M10.25 5.75l-4.5 4.5`,
  close: "M4 4l8 8M12 4l-8 8",
  diamond: "M8 1.5 14.5 8 8 14.5 1.5 8zM6 8h4",
  down: "M4 6l4 4 4-4",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  flag: "M3.5 14V2.5h9l-2 3 2 3h-9",
  gap: "M2.5 5V2.5H5M11 2.5h2.5V5M13.5 11v2.5H11M5 13.5H2.5V11M7.5 2.5h1M7.5 13.5h1M2.5 7.5v1M13.5 7.5v1",
  left: "M10 4 6 8l4 4",
  minus: "M3.5 8h9",
  out: "M9.5 2.5h4v4M13.5 2.5l-6 6M12 9.5v4H2.5V4h4",
  plus: "M3.5 8h9M8 3.5v9",
  question: `${RING}M6.25 6.4a1.8 1.8 0 1 1 2.6 1.6c-.5.25-.85.5-.85 1.1M8 11.25v.01`,
  right: "M6 4l4 4-4 4",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zM10.5 10.5l3 3",
  swap: "M2.5 5h11M11 2.5 13.5 5 11 7.5M13.5 11h-11M5 8.5 2.5 11 5 13.5",
  theme: `${RING}M8 1.75v12.5M9.3 2v12M10.6 2.5v11M11.9 3.3v9.4M13.1 5v6`,
  // The kinds of node.
  agent: "M3 5.5h10v8H3zM8 5.5v-3M6 9v1M10 9v1",
  database: "M3 4c0-2.7 10-2.7 10 0S3 6.7 3 4v8c0 2.7 10 2.7 10 0V4M3 8c0 2.7 10 2.7 10 0",
  external: `${RING}M1.75 8h12.5M8 1.75c-3.5 3.5-3.5 9 0 12.5 3.5-3.5 3.5-9 0-12.5`,
  model: "M8 1.75 9.6 6.4 14.25 8 9.6 9.6 8 14.25 6.4 9.6 1.75 8 6.4 6.4z",
  queue: "M1.75 4.5h12.5v7H1.75zM6 4.5v7M10 4.5v7",
  service: "M8 1.75l5.5 3v6.5l-5.5 3-5.5-3v-6.5zM2.5 4.75 8 8l5.5-3.25M8 8v6.25",
  tool: "M3 4.5 6.5 8 3 11.5M8.5 12h5",
};

export const Icon = ({ name }) =>
  html`<svg class="icon" viewBox="0 0 16 16" aria-hidden="true"><path d=${ICONS[name]} /></svg>`;
