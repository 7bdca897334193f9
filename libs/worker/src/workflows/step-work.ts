import type { EffectAttempt } from "../effects/effect.ts";

// biome-ignore lint/suspicious/noConfusingVoidType: a step that returns nothing has this type.
type Nothing = undefined | void;

/**
 * `Value`, with `never` wherever JSON would not give it back. A Date, a Map and an instance of a class are caught by
 * their methods. It maps fields, because an interface is not assignable to a JSON type's index signature.
 */
type Stored<Value> = unknown extends Value
  ? Value
  : Value extends string | number | boolean | null | Nothing
    ? Value
    : // biome-ignore lint/complexity/noBannedTypes: it stands for every function and class.
      Value extends bigint | symbol | Function
      ? never
      : Value extends readonly (infer Item)[]
        ? readonly Stored<Exclude<Item, Nothing>>[]
        : { [Field in keyof Value]: Stored<Value[Field]> };

/** The compiler prints this field's name as what the function lacks. */
interface Refusal {
  "a step must return plain JSON: no Date, Map, Set, bigint, method, or undefined in a list": never;
}

/** The function of a `run` step. Generic code that passes one on to `ctx.run` must declare it with this type. */
export type StepWork<Value> = ((attempt: EffectAttempt) => Value | Promise<Value>) &
  ([Value] extends [Stored<Value>] ? unknown : Refusal);
