FROM python:3.15-slim AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/tokentee && /opt/tokentee/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.15-slim
COPY --from=build /opt/tokentee /opt/tokentee
ENV PATH=/opt/tokentee/bin:$PATH
# Compose gives gateways their settings in a volume at /settings.
RUN mkdir /app && install -d -o 10001 /settings && ln -s /settings/env /app/.env
USER 10001:10001
# .env and tokentee.toml are read from here.
WORKDIR /app
EXPOSE 8000
ENTRYPOINT ["tokentee"]
CMD ["gateway", "--host", "0.0.0.0"]
