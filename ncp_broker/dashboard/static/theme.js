/** @file Color themes: light and dark, and the color of each chat. */

const THEME_STORAGE_KEY = "theme";
const GOLDEN_ANGLE_DEGREES = 137.508;
const BASE_HUE_DEGREES = 270;

/** Applies `requestedTheme`, or else the saved theme. With neither, the system preference applies. */
export function applyInitialTheme(requestedTheme) {
  const theme = requestedTheme ?? localStorage.getItem(THEME_STORAGE_KEY);
  if (theme) document.documentElement.dataset.theme = theme;
}

/** Switches between the light and dark themes, and saves the choice. */
export function toggleTheme() {
  const currentTheme = document.documentElement.dataset.theme ?? getSystemTheme();
  const newTheme = currentTheme === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = newTheme;
  localStorage.setItem(THEME_STORAGE_KEY, newTheme);
}

/** Returns the CSS variables that color a chat. A `chatId` that is not positive, such as the user's, is gray. */
export function getChatColorStyle(chatId) {
  return {
    // Steps of the golden angle give consecutive ids distant hues.
    "--hue": (chatId * GOLDEN_ANGLE_DEGREES + BASE_HUE_DEGREES) % 360,
    "--chroma": chatId > 0 ? 1 : 0,
  };
}

function getSystemTheme() {
  return matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
}
