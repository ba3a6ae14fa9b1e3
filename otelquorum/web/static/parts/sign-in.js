// The sign-in form.
import { Choice, Field, LOGO, Problem, html, signIn, useTitle } from "../kit.js";

export function SignIn({ problem }) {
  useTitle("Sign in");
  function submit(event) {
    event.preventDefault();
    const form = new FormData(event.target);
    signIn(form.get("token").trim(), { stay: form.has("stay") });
  }
  return html`<main class="alone"><form class="card padded stack" onSubmit=${submit}>
    <img src=${LOGO} width="40" height="40" alt="" />
    <div>
      <h1>Sign in to otelquorum</h1>
      <p class="muted">Use a token with the scope <code>read</code>. To change runs, it also needs <code>operate</code>.</p>
    </div>
    <input hidden autocomplete="username" value="otelquorum" />
    <${Field} label="Token" name="token" type="password" autocomplete="current-password" required autofocus />
    <${Choice} type="checkbox" name="stay">Stay signed in on this device<//>
    ${problem && html`<${Problem}>${problem}<//>`}
    <button class="primary">Sign in</button>
  </form></main>`;
}
