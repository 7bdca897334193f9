import { SignJWT } from "jose";
import { claimSettings } from "#node/auth/settings";
import { OperatorError } from "#operator/messages";
import { setting } from "#operator/settings";
import { boardLimits } from "#protocol/board/limits";
import { verbs } from "#protocol/board/verbs";
import { isJsonObject, type JsonObject, parseStrictJson } from "#protocol/json";
import { readSecretFile, tokenSettings } from "#server/tokens/settings";
import { gatewayVerbs, parseGrant } from "#worker/gateway/grants";
import { grantsClaim } from "#worker/gateway/settings";
import { checkLogName, secondsOf } from "../arguments.ts";
import { defineCommand } from "../command.ts";

function boardsClaim(boards: string[]): string[] | "*" {
  if (boards.length === 0) throw new OperatorError("--board is required: a board's id, or '*' for all");
  const named = new Set(boards);
  const everyBoard = named.delete("*");
  for (const board of named) checkLogName("--board", board);
  if (everyBoard && named.size > 0) throw new OperatorError("give --board '*' or name boards, not both");
  return everyBoard ? "*" : [...named];
}

function verbsClaim(given: string[]): string[] {
  const choices = `one of ${verbs.join(", ")}`;
  if (given.length === 0) throw new OperatorError(`--verb is required: ${choices}`);
  const unknown = given.find((verb) => !verbs.some((known) => known === verb));
  if (unknown !== undefined) {
    throw new OperatorError(`--verb must be ${choices}, not ${JSON.stringify(unknown)}`);
  }
  return [...new Set(given)];
}

function checkGrant(grant: string): void {
  if (parseGrant(grant)) return;
  const form = `VERB,…@NAME/IDS, such as 'start,await@trip/*', with verbs from ${gatewayVerbs.join(", ")}`;
  throw new OperatorError(`--allow must be ${form}, not ${JSON.stringify(grant)}`);
}

/** `taken` are those that other flags set. */
function furtherClaims(text: string | undefined, taken: string[]): JsonObject {
  const parsed = parseStrictJson(text ?? "{}", { depthMax: boardLimits.nestingMax });
  if (!parsed.ok || !isJsonObject(parsed.value)) {
    const problem = parsed.ok ? "" : `: ${parsed.problem}`;
    throw new OperatorError(`--claims must be a JSON object, such as '{"team":"red"}'${problem}`);
  }
  const own = Object.keys(parsed.value).find((name) => taken.includes(name));
  if (own === undefined) return parsed.value;
  throw new OperatorError(`--claims cannot set ${JSON.stringify(own)}, which has a flag of its own`);
}

export const token = defineCommand({
  flags: {
    board: setting.list("A board that the token opens, or '*' for all."),
    verb: setting.list(`What the token allows: ${verbs.join(", ")}. No verb implies another.`),
    allow: setting.list("What it allows at a gateway: VERB,…@NAME/ID, with PREFIX*, * or ~ for several."),
    ttl: setting.text("1h", "How long the token lasts, such as 90s, 15m, 1h or 30d."),
    subject: setting.optionalText(
      "Who holds it, which the feed shows as `actor`. A user needs one; for others it is `operator`.",
    ),
    claims: setting.optionalText("Further claims, as a JSON object, for policies to read with `$claim`."),
  },
  settings: {
    authSecretFile: setting.list("The file with the nodes' shared secret. Of several, the first signs."),
    authIssuer: setting.optionalText("The `iss` claim, if the nodes demand one."),
    authAudience: setting.optionalText("The audience, if the nodes demand one."),
    authAudienceClaim: tokenSettings.authAudienceClaim,
    ...claimSettings,
    authGatewayClaim: grantsClaim,
  },
  async run({
    board,
    verb,
    allow,
    ttl,
    subject,
    claims: further,
    authSecretFile,
    authIssuer,
    authAudience,
    ...names
  }) {
    allow.forEach(checkGrant);
    const opensBoards = allow.length === 0 || board.length + verb.length > 0;
    // Users who shared a subject would share their rows and their keys.
    if (verb.includes("user") && subject === undefined)
      throw new OperatorError("--verb user needs --subject");
    const { authBoardsClaim, authVerbsClaim, authGatewayClaim, authAudienceClaim } = names;
    const taken = ["sub", "exp", "iss", authBoardsClaim, authVerbsClaim, authGatewayClaim, authAudienceClaim];
    const claims = {
      ...furtherClaims(further, taken),
      sub: subject ?? "operator",
      exp: Math.floor(Date.now() / 1000) + secondsOf("--ttl", ttl),
      ...(opensBoards && {
        [names.authBoardsClaim]: boardsClaim(board),
        [names.authVerbsClaim]: verbsClaim(verb).map((each) => (names.authVerbPrefix ?? "") + each),
      }),
      ...(allow.length > 0 && { [names.authGatewayClaim]: allow }),
      iss: authIssuer,
      [names.authAudienceClaim]: authAudience,
    };
    const [signingFile] = authSecretFile;
    if (signingFile === undefined) throw new OperatorError("--auth-secret-file is required");
    const secret = readSecretFile(signingFile);
    console.log(await new SignJWT(claims).setProtectedHeader({ alg: "HS256", typ: "JWT" }).sign(secret));
  },
});
