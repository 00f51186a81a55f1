/** @file Routing by the parameters in the URL fragment, such as `#view=memory&project=2`. */

import { useLayoutEffect, useState } from "./vendor/hooks.js";

/** Returns the fragment's parameters as an object. */
export function getHashParams() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/** Replaces the fragment's parameters with `params`, without adding a history entry. */
export function replaceHashParams(params) {
  history.replaceState(history.state, "", formatHash(params));
}

/** Returns a link to the current route with `overrides` applied to its parameters. */
export function buildHashLink(overrides) {
  return formatHash({ ...getHashParams(), ...overrides });
}

/** Returns the fragment's parameters, and re-renders the component when they change. */
export function useHashParams() {
  const [params, setParams] = useState(getHashParams);
  useLayoutEffect(() => {
    function handleHashChange() {
      const newParams = getHashParams();
      if (newParams.ticket) {
        location.reload(); // Tickets are redeemed only at startup.
      } else {
        setParams(newParams);
      }
    }
    addEventListener("hashchange", handleHashChange);
    return () => removeEventListener("hashchange", handleHashChange);
  }, []);
  return params;
}

function formatHash(params) {
  return `#${new URLSearchParams(params)}`;
}
