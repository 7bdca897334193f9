# The image from the installed package, which is built already. In node_modules/lakefront:
#   docker build -f infra/package.Dockerfile .

FROM node:24-bookworm-slim
ENV NODE_ENV=production
WORKDIR /app
COPY package.json package.json
# Native packages ship prebuilt, so no install script is needed.
RUN npm install --omit=dev --ignore-scripts --no-audit --no-fund
COPY dist dist
COPY examples/bank examples/bank
# A new volume takes the owner of its mount point.
RUN install -d -o node -g node /secrets /keys
USER node
ENTRYPOINT ["node", "/app/dist/lakefront.js"]
