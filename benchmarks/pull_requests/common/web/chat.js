import { h } from "preact";

export const SendButton = () => h("button", { type: "submit" }, "Send");
