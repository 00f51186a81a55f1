/** @file The editor tab that embeds the dashboard. */

const vscode = require("vscode");
const { createDashboardUrl } = require("./broker-client.js");

let currentPanel = null;

/** Opens the dashboard in a new tab, and closes the previous one. */
async function openDashboardPanel() {
  const pageUrl = await createPageUrl();
  currentPanel?.dispose();
  currentPanel = vscode.window.createWebviewPanel("ncp", "NCP", vscode.ViewColumn.Active, {
    enableScripts: true,
    retainContextWhenHidden: true,
  });
  currentPanel.webview.html = renderWebviewHtml(pageUrl);
}

/** Resolves to a dashboard URL that the webview can reach, even if the extension runs on a remote machine. */
async function createPageUrl() {
  const localUrl = await createDashboardUrl();
  const externalUri = await vscode.env.asExternalUri(vscode.Uri.parse(`${localUrl.origin}/`));
  const pageUrl = new URL(externalUri.toString(/* skipEncoding */ true));
  pageUrl.hash = `${localUrl.hash}&theme=${getThemeName()}`;
  return pageUrl;
}

function getThemeName() {
  const { kind } = vscode.window.activeColorTheme;
  const isLight = kind === vscode.ColorThemeKind.Light || kind === vscode.ColorThemeKind.HighContrastLight;
  return isLight ? "light" : "dark";
}

function renderWebviewHtml(pageUrl) {
  const policy = `default-src 'none'; style-src 'unsafe-inline'; frame-src ${pageUrl.origin}`;
  const style = "position: fixed; inset: 0; width: 100%; height: 100%; border: 0";
  return `<!doctype html>
    <meta http-equiv="Content-Security-Policy" content="${policy}">
    <iframe title="NCP" src="${pageUrl.href}" style="${style}"></iframe>`;
}

module.exports = { openDashboardPanel };
