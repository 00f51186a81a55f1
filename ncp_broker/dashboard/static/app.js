/** @file Entry point: renders the dashboard, authenticates, and starts polling the broker. */

import { authenticate } from "./api.js";
import { AppShell } from "./components/app-shell.js";
import { html } from "./html.js";
import { pollTeamState } from "./polling.js";
import { getHashParams, replaceHashParams } from "./router.js";
import { updateStore } from "./store.js";
import { applyInitialTheme } from "./theme.js";
import { render } from "./vendor/preact.js";

const { ticket, theme, ...routeParams } = getHashParams();
replaceHashParams(routeParams); // Keeps the ticket out of the browser history.
applyInitialTheme(theme);
render(html`<${AppShell} />`, document.body);

try {
  await authenticate(ticket);
  pollTeamState();
} catch (error) {
  updateStore({ connectionError: { isUnauthorized: true, message: error.status ? error.message : null } });
}
