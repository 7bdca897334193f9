// A board's archive is its pages of entries, with a restore point every mebibyte or so. A point is only a root that
// is not collected, so it costs a flush no request. The objects that the manifest loses afterwards are noted in the
// latest point, and since points expire from the oldest on, they last as long as any point needs them.
import pLimit from "p-limit";
import {
  type Archive,
  type ArchivePart,
  type HistoryPage,
  objectsIn,
  objectsOf,
  objectsOfStretch,
  type Place,
  type Pointer,
  type RestorePoint,
  type Root,
  type Stored,
  type Stretch,
} from "./checkpoint.ts";
import { epochOf, type LogStorage, readPacked, type Upload } from "./log-objects.ts";

const partsAtOnce = 8;
/** Of either bound. However a board is written, it gets a point this often, since only whole points expire. */
const pointShare = 1 / 8;
/** Of the same. Expiry waits for this much more, so that it takes many points at once. */
const expirySlackShare = 1 / 64;

/** A board's past ends at whichever it reaches first. */
export interface PastBounds {
  historyMs: number;
  historyBytesMax: number;
}

export function latestStretch({ archive, history }: Root): Stretch {
  return { points: archive?.points ?? [], history };
}

export async function readPart(storage: LogStorage, part: ArchivePart): Promise<Stretch> {
  return JSON.parse(String(await readPacked(storage, part)));
}

/** `followingAt` is the time of the point after the stretch, which must have a point and a page. */
export async function writePart(upload: Upload, stretch: Stretch, followingAt: number): Promise<ArchivePart> {
  const { points, history } = stretch;
  const { position, at, purgedAt, uploaded } = points[0] as RestorePoint;
  return {
    ...(await upload.putPacked("archive", Buffer.from(JSON.stringify(stretch)))),
    position,
    at,
    purgedAt,
    uploaded,
    after: (history[0] as HistoryPage).after,
    through: (history.at(-1) as HistoryPage).through,
    secondAt: points[1]?.at ?? followingAt,
  };
}

/** The oldest first. */
export async function* stretchesOf(storage: LogStorage, root: Root): AsyncGenerator<Stretch> {
  for (const part of root.archive?.parts ?? []) yield await readPart(storage, part);
  yield latestStretch(root);
}

/** All that a root needs, but for its own object. */
export async function allObjectsOf(storage: LogStorage, root: Root): Promise<Set<string>> {
  const names = objectsOf(root);
  await pLimit(partsAtOnce).map(root.archive?.parts ?? [], async (part) => {
    for (const name of objectsOfStretch(await readPart(storage, part))) names.add(name);
  });
  return names;
}

/** The page that has the entry after `position`, if that is retained. */
export async function pageAfter(
  storage: LogStorage,
  root: Root,
  position: number,
): Promise<HistoryPage | undefined> {
  const hasIt = ({ after, through }: ArchivePart | HistoryPage): boolean =>
    after <= position && position < through;
  const part = root.archive?.parts.find(hasIt);
  return (part ? await readPart(storage, part) : root).history.find(hasIt);
}

/** `fits` must hold for the oldest points, and from some point on for none. */
export async function lastPoint(
  storage: LogStorage,
  { archive }: Root,
  fits: (point: Place) => boolean,
): Promise<RestorePoint | undefined> {
  const recent = archive?.points.findLast(fits);
  const part = recent ? undefined : archive?.parts.findLast(fits);
  return part ? (await readPart(storage, part)).points.findLast(fits) : recent;
}

/** Whether a flush should make a point of the root that it builds on. */
export function isPointDue(
  { archive, history }: Root,
  bytesMin: number,
  { historyMs, historyBytesMax }: PastBounds,
  now: number,
): boolean {
  const last = archive?.points.at(-1);
  if (!archive || !last) return true;
  const bytes = history.reduce((sum, page) => sum + (page.after >= last.position ? page.bytes : 0), 0);
  const share = Math.max((now - last.at) / historyMs, (archive.uploaded - last.uploaded) / historyBytesMax);
  return bytes > 0 && (bytes >= bytesMin || share > pointShare);
}

export function pointAt({ pointer, root: { manifest } }: Stored, at: number, uploaded: number): RestorePoint {
  const { position, purgedAt } = manifest;
  return { position, at, root: pointer?.root, epoch: pointer?.epoch ?? 0, purgedAt, uploaded, holds: [] };
}

export function countingUpload(root: Root, bytes: number): Root {
  const { archive } = root;
  return archive ? { ...root, archive: { ...archive, uploaded: archive.uploaded + bytes } } : root;
}

/** `next`, with what it has lost of `earlier` noted in its latest point. Each commit must pass through this. */
export function holdingLost(earlier: Root, next: Root): Root {
  const { archive } = next;
  const last = archive?.points.at(-1);
  if (!archive || !last) return next;
  const kept = objectsIn(next.manifest.runs);
  const lost = [...objectsIn(earlier.manifest.runs)].filter(
    (name) => !kept.has(name) && epochOf(name) < last.epoch,
  );
  // A replay across a restore reads the segments that its record names.
  if (earlier.job && earlier.job.began !== next.job?.began) lost.push(...earlier.job.objects);
  if (lost.length === 0) return next;
  const points = archive.points.with(-1, { ...last, holds: [...new Set([...last.holds, ...lost])] });
  return { ...next, archive: { ...archive, points } };
}

/** A point is needed until the next one is as old as the retention. The manifest stands for a point after the last. */
export function agesFrom({ archive, history }: Root): number | undefined {
  if (!archive || (history.length === 0 && archive.points.length === 0)) return undefined;
  return archive.parts[0]?.secondAt ?? archive.points[1]?.at ?? archive.at;
}

/** `historyMs` is the installation's. */
export function isExpiryDue(pointer: Pointer, now: number, historyMs: number): boolean {
  const age = now - (pointer.agesFrom ?? Number.POSITIVE_INFINITY);
  return age >= (pointer.historyMs ?? historyMs) * (1 + expirySlackShare);
}

/** What is left of a stretch from one of its points on, or from its end. */
export function stretchFrom({ points, history }: Stretch, position: number): Stretch {
  return {
    points: points.filter((point) => point.position >= position),
    history: history.filter(({ through }) => through > position),
  };
}

/** What has changed of an archive, apart from the latest stretch, which is kept from the position `from` on. */
export interface Tidied extends Pick<Archive, "parts" | "events"> {
  from: number;
}

/** The position before which no time from `oldestAt` on needs anything. */
export async function endByAge(storage: LogStorage, root: Root, oldestAt: number): Promise<number> {
  if (root.archive && root.archive.at <= oldestAt) return root.manifest.position;
  return (await lastPoint(storage, root, ({ at }) => at <= oldestAt))?.position ?? 0;
}

/** The position of the latest point since which `bytesMax` have been stored, or 0 if no point is due to go. */
export async function endBySize(storage: LogStorage, root: Root, bytesMax: number): Promise<number> {
  const { parts = [], points = [], uploaded = 0 } = root.archive ?? {};
  const oldest = parts[0] ?? points[0];
  if (!oldest || uploaded - oldest.uploaded < bytesMax * (1 + expirySlackShare)) return 0;
  const point = await lastPoint(storage, root, (each) => uploaded - each.uploaded >= bytesMax);
  return point && point.position > oldest.position ? point.position : 0;
}

/** Gives up all that lies before `from`, which is the position of a point or of the manifest. */
export async function expire(upload: Upload, archive: Archive, from: number): Promise<Tidied> {
  const { storage } = upload;
  const parts = archive.parts.filter(({ through }) => through > from);
  const [cut, following = archive.points[0]] = parts;
  if (cut && cut.after < from)
    parts[0] = await writePart(
      upload,
      stretchFrom(await readPart(storage, cut), from),
      (following as Place).at,
    );
  return { parts, events: archive.events.filter(({ through }) => through > from), from };
}

/** Moves the older of a root's pages to a part, once they are so many. */
export async function fold(upload: Upload, root: Root, tidied: Tidied, pagesMin: number): Promise<Tidied> {
  const { points, history } = stretchFrom(latestStretch(root), tidied.from);
  const last = points.at(-1);
  const older = history.filter(({ through }) => through <= (last?.position ?? 0));
  if (!last || points.length < 2 || older.length < pagesMin) return tidied;
  const part = await writePart(upload, { points: points.slice(0, -1), history: older }, last.at);
  return { ...tidied, parts: [...tidied.parts, part], from: last.position };
}
