// Asks for the bridge's key or an admin's token, and offers the identity provider if there is one.

import { keepCredential } from "./api.js";
import { h, patch } from "./dom.js";
import { messageOf } from "./format.js";
import { button, code } from "./parts.js";
import { hasProvider, leaveForProvider, resumeSignIn } from "./provider.js";

/** @param {() => void} signedIn */
export function signInForm(signedIn) {
  const input = h("input", { type: "password", autocomplete: "off", required: true });
  const problem = h("div", { role: "alert" });
  const provider = h("div", { class: "actions" });
  const element = h(
    "form",
    { class: "card sign-in stack", onsubmit },
    h("h1", {}, "Sign in"),
    problem,
    provider,
    h("p", {}, "Open or paste the link that the bridge printed when it started."),
    h(
      "p",
      {},
      "If it has ",
      code("[auth]"),
      ", paste a token with the scope ",
      code("plugbridge:admin"),
      ".",
    ),
    h("label", {}, "Link or token", input),
    h("div", { class: "actions" }, h("button", { class: "primary" }, "Sign in")),
    h("p", { class: "muted small" }, "It is kept in this tab only, until you close it."),
  );

  /** @param {string} text */
  function complain(text) {
    patch(problem, text && h("p", { class: "notice bad" }, text));
  }

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    if (!keepCredential(input.value)) {
      complain("That is neither a link with a key nor a token: it has a space or an unusual character.");
      return;
    }
    input.value = "";
    complain("");
    signedIn();
  }

  /** @param {string} reason @param {boolean} keyWorked */
  function refused(reason, keyWorked) {
    if (keyWorked)
      complain("The bridge has restarted, and refuses the old key. Use the new link that it printed.");
    else complain(`The bridge refuses that: ${reason}. If it has restarted, it has printed a new link.`);
    element.hidden = false;
    input.focus();
  }

  /** @param {unknown} error */
  function failed(error) {
    complain(messageOf(error));
  }

  function offerProvider() {
    const leave = () => leaveForProvider().catch(failed);
    patch(provider, button("Sign in with your organisation", leave, "primary"));
  }

  // If the bridge does not answer, the poll says so.
  hasProvider().then(
    (has) => has && offerProvider(),
    () => {},
  );
  resumeSignIn().then((hasToken) => hasToken && signedIn(), failed);

  return { element, refused, focus: () => input.focus() };
}
