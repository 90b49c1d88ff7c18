// The element in a React app, which mounts it twice in strict mode.
import { StrictMode, createElement } from "react";
import { createRoot } from "react-dom/client";
import "tensorlathe";

const element = createElement("tensor-lathe", { src: "edges.pb" });
createRoot(document.getElementById("root")).render(createElement(StrictMode, null, element));
