# Build from the project's root: docker build -f infra/Dockerfile .

FROM node:24-bookworm-slim AS build
WORKDIR /build
COPY package.json package-lock.json ./
# Native packages ship prebuilt, so no install script is needed.
RUN npm ci --ignore-scripts --no-audit --no-fund
COPY . .
RUN npm run build
RUN npm prune --omit=dev --ignore-scripts --no-audit --no-fund

FROM node:24-bookworm-slim
ENV NODE_ENV=production
WORKDIR /app
COPY --from=build /build/node_modules node_modules
COPY --from=build /build/package.json package.json
COPY --from=build /build/dist dist
COPY examples/bank examples/bank
# A new volume takes the owner of its mount point.
RUN install -d -o node -g node /secrets /keys
USER node
ENTRYPOINT ["node", "/app/dist/lakefront.js"]
