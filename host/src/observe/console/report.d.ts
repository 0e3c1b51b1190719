// What the page reads of `GET /state`. report.rs defines it.

export interface Report {
  name: string;
  id: string;
  hostname: string;
  version: string;
  started_ms: number;
  now_ms: number;
  ready: boolean;
  hindrances: string[];
  routes: Route[];
  plugins: { name: string; hash: string | null }[];
  failed_depth: number | null;
  delayed: number | null;
  recent_reloads: Reload[];
  recent_failures: Failure[];
  bucket_bounds_s: number[];
}

export interface Route {
  path: string;
  subject: string;
  interceptors: string[];
  steps: string[][];
  emits: string[];
  status: string;
  why: string | null;
  succeeded: number;
  retried: number;
  failed: Record<string, number>;
  posted: number;
  calls: { buckets: number[] };
  top: {
    delivery: string;
    received: number;
    dropped: number;
    backlog: number | null;
    retries_waiting: number | null;
  } | null;
}

export interface Reload {
  at_ms: number;
  plugin: string | null;
  outcome: string;
  detail: string;
}

export interface Failure {
  at_ms: number;
  route: string;
  plugin: string;
  event_id: string;
  kind: string;
  reason: string;
}

/** What one route did between two reports. All but `backlog` are per second. */
export interface Activity {
  received: number;
  succeeded: number;
  retried: number;
  failed: number;
  posted: number;
  /** Calls, by their duration's bucket. */
  calls: number[];
  backlog: number | null;
}

export interface Sample {
  at_ms: number;
  routes: Map<string, Activity>;
}
