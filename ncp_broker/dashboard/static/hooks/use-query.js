/** @file Hook that fetches a read-only operation and keeps its result current. */

import { ApiError, sendQuery } from "../api.js";
import { sleep } from "../sleep.js";
import { useStore } from "../store.js";
import { useEffect, useLayoutEffect, useRef, useState } from "../vendor/hooks.js";

// After each fetch, wait this multiple of its duration, so that a view of a large store does not starve the agents.
const COOLDOWN_FACTOR = 4;

/**
 * Fetches `operation`, and fetches it again when the arguments change or a mutation succeeds.
 *
 * @param {string} operation
 * @param {object} args
 * @param {number} projectId
 * @param {{isLive?: boolean}} [options] With `isLive`, also refetch whenever the broker's data changes.
 * @returns {{data?: object, error?: ApiError}} The latest response. It is empty until the first one arrives.
 */
export function useQuery(operation, args, projectId, { isLive = true } = {}) {
  const { team, mutationCount } = useStore();
  const [result, setResult] = useState({});
  const fetcherRef = useRef();
  const versionRef = useRef(team.version);
  const queryKey = JSON.stringify([operation, args, projectId]);

  useLayoutEffect(() => {
    const fetcher = new ThrottledFetcher(() => sendQuery(operation, args, projectId), setResult);
    fetcherRef.current = fetcher;
    fetcher.start();
    return () => fetcher.stop();
  }, [queryKey, mutationCount]);

  useEffect(() => {
    if (!isLive || versionRef.current === team.version) return;
    versionRef.current = team.version;
    fetcherRef.current.invalidate();
  }, [team.version]);

  return result;
}

/** Fetches once at the start and again after each invalidation, with one request in flight at most. */
class ThrottledFetcher {
  #fetchData;
  #onResult;
  #isStale = true;
  #isStopped = false;
  #resume = null;

  constructor(fetchData, onResult) {
    this.#fetchData = fetchData;
    this.#onResult = onResult;
  }

  async start() {
    while (!this.#isStopped) {
      this.#isStale = false;
      const startTime = performance.now();
      const result = await this.#fetchResult();
      if (this.#isStopped) return;
      // The connection banner reports network failures, and the previous result stays on screen.
      if (result.data || result.error instanceof ApiError) this.#onResult(result);
      await sleep(COOLDOWN_FACTOR * (performance.now() - startTime));
      if (!this.#isStale) await this.#waitUntilInvalidated();
    }
  }

  invalidate() {
    this.#isStale = true;
    this.#resume?.();
  }

  stop() {
    this.#isStopped = true;
  }

  async #fetchResult() {
    try {
      return { data: await this.#fetchData() };
    } catch (error) {
      return { error };
    }
  }

  #waitUntilInvalidated() {
    const { promise, resolve } = Promise.withResolvers();
    this.#resume = resolve;
    return promise;
  }
}
