"use strict";
const add = (parent, tag, text = "") => parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }));

fetch("/openapi.json").then((response) => response.json()).then(({ paths }) => {
  const main = document.querySelector("main");
  for (const [path, methods] of Object.entries(paths)) {
    for (const [method, { description, requestBody, parameters = [] }] of Object.entries(methods)) {
      add(main, "h2", `${method.toUpperCase()} ${path}`);
      add(main, "p", description);
      const list = add(main, "ul");
      if (requestBody) add(list, "li", `Body: ${requestBody.description}`);
      for (const parameter of parameters) add(list, "li", `?${parameter.name}= ${parameter.description}`);
      add(main, "pre", `curl ${requestBody ? "--data-binary @photo.jpg " : ""}${location.origin}${path}`);
    }
  }
});
