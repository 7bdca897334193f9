import { createHash } from "node:crypto";
import type { Json, JsonObject } from "#protocol/json";
import { transitSchema } from "#protocol/transit/schema";

/** As much of JSON Schema as the protocol's uses. */
export interface Shape {
  $ref?: string;
  anyOf?: Shape[];
  properties?: Record<string, Shape>;
  items?: Shape;
  default?: Json;
  maxProperties?: number;
}

export type Schema = Required<Pick<Shape, "properties">> & {
  $defs: Record<string, Shape>;
  "x-transit": JsonObject & { errors: Record<string, JsonObject> };
};

export const schema = transitSchema() as unknown as Schema;

export function isUnion(shape: Shape): boolean {
  return shape.maxProperties === 1;
}

/** A fingerprint of each part that must never change. A union has one for each tag, so that it can gain tags. */
export function fingerprints({ $defs, properties, "x-transit": transit }: Schema): Record<string, string> {
  const { ErrorCode: _, ...shapes } = $defs;
  const parts: [string, unknown][] = [
    ...Object.entries(shapes).flatMap(([name, shape]): [string, unknown][] =>
      isUnion(shape) ? partsOf(name, shape.properties) : [[name, shape]],
    ),
    ...partsOf("bodies", properties.bodies?.properties),
    ...Object.entries(transit.errors).map(([code, { status, label }]): [string, unknown] => [
      `errors.${code}`,
      [status, label],
    ]),
    ...["domains", "actions", "resourceActions"].map((name): [string, unknown] => [name, transit[name]]),
  ];
  return Object.fromEntries(
    parts.map(([name, part]) => [
      name,
      createHash("sha256").update(JSON.stringify(part)).digest("hex").slice(0, 16),
    ]),
  );
}

function partsOf(owner: string, members: Record<string, Shape> = {}): [string, unknown][] {
  return Object.entries(members).map(([tag, shape]) => [`${owner}.${tag}`, shape]);
}
