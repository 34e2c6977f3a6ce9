// Requests to the server, once or again and again.

const token = new URLSearchParams(location.search).get("token");
export const hasToken = Boolean(token);

export const jobPath = (key) => `/jobs/${encodeURIComponent(key)}`;
export const apiUrl = (path, params = {}) => `/api${path}?${new URLSearchParams({ ...params, token })}`;
export const blobUrl = (key, blob) => apiUrl(`${jobPath(key)}/blobs/${encodeURIComponent(blob)}`);

// retry.js says why a request to loopback can fail.
export async function fetchPatiently(url, signal) {
  for (let pause = 50; ; pause *= 4) {
    try {
      return await fetch(url, { signal });
    } catch (error) {
      if (signal?.aborted || pause > 200) throw error;
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
  }
}

// For a failed `import()`. The page is loaded again, unless the server has gone.
export async function moduleLost(error) {
  await get("/folder");
  dispatchEvent(new Event("modulelost"));
  throw error;
}

export async function get(path, params, signal) {
  const response = await fetchPatiently(apiUrl(path, params), signal);
  if (response.ok) return response.json();
  const { error } = await response.json().catch(() => ({ error: response.statusText }));
  throw Object.assign(new Error(error), { status: response.status });
}

// Calls `work` until it gives false. The slower it is, the rarer: a large job's rollouts need the CPU.
export async function poll(signal, work, { first = 1000, every = 1000 } = {}) {
  const banner = document.getElementById("connection");
  signal.addEventListener("abort", () => (banner.hidden = true));
  for (let pause = first; ; ) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (signal.aborted) return;
    const began = performance.now();
    pause = every;
    if (document.hidden) continue;
    try {
      const goesOn = await work();
      banner.hidden = true;
      if (!goesOn) return;
      pause = Math.max(every, 3 * (performance.now() - began));
    } catch (error) {
      if (signal.aborted) return;
      banner.textContent = `Not updating: ${error.status ? error.message : "hud view does not answer"}`;
      banner.hidden = false;
      pause = 5000;
    }
  }
}

// Wraps `load` so that an answer is dropped if a later call has been made meanwhile.
export function latestOnly(load, use) {
  let latest = 0;
  return async () => {
    const mine = ++latest;
    const data = await load();
    if (mine === latest) use(data);
    return data;
  };
}
